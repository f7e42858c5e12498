// The memory management and kernel table of one device. engine/device.h selects one by `Device`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <utility>

namespace patchcraft::kernels {

struct KernelTable;

// The upper 16 bits of an f32: the same exponent range, with 8 significant bits.
struct BFloat16 {
  uint16_t bits;
};

// A device is unavailable or has failed. It is not a std::runtime_error, because callers treat a
// std::runtime_error as the failure of one input file and continue with the next file.
class DeviceError : public std::exception {
 public:
  explicit DeviceError(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// All functions are thread-safe. On a GPU, operations execute asynchronously in call order; only
// download() and synchronize() block.
struct DeviceRuntime {
  using CopyFunction = void (*)(void* destination, const void* source, size_t byte_count);

  const KernelTable* f32_kernels;
  const KernelTable* f64_kernels;  // Null if the device does not compute in f64.

  // Returns the device name. Throws DeviceError if this build cannot use the device.
  std::string (*get_name)();

  // Returns uninitialized memory.
  std::shared_ptr<std::byte> (*allocate)(size_t byte_count);
  CopyFunction copy;  // Within the device.
  void (*synchronize)();

  // The remaining functions are null on the CPU.

  CopyFunction upload = nullptr;  // From host memory, which may be freed when the call returns.
  CopyFunction download = nullptr;
  void (*fill)(int64_t count, float value, float* output) = nullptr;
  void (*convert_to_bf16)(int64_t count, const float* input, BFloat16* output) = nullptr;
  void (*convert_to_f32)(int64_t count, const BFloat16* input, float* output) = nullptr;

  // Throws DeviceError unless the device and this build's code for it support bf16 arithmetic.
  void (*check_bf16_support)() = nullptr;

  // Returns the total size in bytes of the activations that fused kernels have read and written.
  int64_t (*get_memory_traffic)() = nullptr;
};

namespace cuda {

// The only entry point of kernels/cuda/. Throws DeviceError in a build without CUDA.
const DeviceRuntime& get_runtime();

}  // namespace cuda
}  // namespace patchcraft::kernels
