// The devices, and the settings that select kernels (Backend, Context). In engine/, only this file
// and device.cc depend on which devices exist.
#pragma once

#include <functional>
#include <string>

#include "kernels/device_runtime.h"

namespace patchcraft {

class Tape;
class Tensor;

enum class Device { cpu, cuda };

// Returns the name that --device accepts.
std::string to_string(Device device);

// Throws kernels::DeviceError if this build does not include the device.
const kernels::DeviceRuntime& get_device_runtime(Device device);

enum class Kernels {
  tuned,      // Fused, vectorized kernels for the shapes that they support; otherwise `reference`.
  reference,  // One general kernel per op.
};

// The type of the activations in fused GPU kernels. Weights and sums are f32 in both cases.
enum class Precision { f32, bf16 };

// The user's choice of kernels, device and precision.
struct Backend {
  Kernels kernels = Kernels::tuned;
  Device device = Device::cpu;
  Precision precision = Precision::f32;
};

// Throws if this build or this machine does not support `backend`.
void check_backend(const Backend& backend);

// The settings of one forward pass. It has no device: an op runs on the device of its tensors.
struct Context {
  Kernels kernels = Kernels::tuned;

  // An optional forward hook, which receives the output of each named layer. A fused block (a
  // convolution and the following BatchNorm, activation and pooling, computed as one op) reports
  // only the output of its last layer.
  std::function<void(const std::string& name, const Tensor& output)> observer = nullptr;

  // Enables dropout, and makes BatchNorm use batch statistics and update its running statistics.
  bool training = false;

  // If set, ops record their backward functions on it.
  Tape* tape = nullptr;

  // With bf16, fused blocks return bf16 tensors, which Sequential converts to f32 for other layers.
  Precision precision = Precision::f32;

  // Returns a context for inference.
  static Context from_backend(const Backend& backend) {
    return {.kernels = backend.kernels, .precision = backend.precision};
  }

  void observe(const std::string& name, const Tensor& output) const {
    if (observer) observer(name, output);
  }
};

}  // namespace patchcraft
