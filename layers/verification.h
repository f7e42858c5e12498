// Compares any module with a reference file that tools/reference/reference_export.py wrote for its
// PyTorch counterpart. docs/verification.md has an example and justifies the tolerances.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/weights/weight_file.h"
#include "layers/module.h"

namespace patchcraft {

// An output named "logit" has this absolute tolerance.
inline constexpr double kLogitTolerance = 2e-3;

struct VerificationOptions {
  // Only the reference kernels produce the output of every layer.
  Backend backend = {.kernels = Kernels::reference};
  DType dtype = DType::f32;

  // If false, the module's current weights are verified instead of those in the file.
  bool load_weights = true;

  // The loss that the export used. Both sides default to the mean squared error.
  std::function<Tensor(const Context&, const Tensor& output, const Tensor& labels)> compute_loss =
      nullptr;
};

// The comparison of one tensor: a layer's output, a loss, a gradient, or a change in the state.
struct TensorCheck {
  std::string name;
  Shape shape;  // In the reference file.
  double tolerance = 0;
  std::optional<double> error = {};  // Empty if not compared.
  std::string note = {};             // Why it was not compared, or why `error` is infinite.

  bool failed() const { return error && !(*error <= tolerance); }
};

struct VerificationReport {
  // The layers in execution order, then the training results. It ends at the first failure.
  std::vector<TensorCheck> checks;

  // The name of the first layer or training result that differs. Empty if all agree.
  std::string get_first_difference() const;

  // A table with one row per check, and the conclusion on the last line.
  std::string format() const;
};

using ForwardFunction = std::function<Tensor(const Context&, const std::vector<Tensor>& inputs)>;

// Replays the file's inference pass and training steps; `forward` runs `module`. Layers are matched
// by their names relative to `module`. It applies convert_to() and move_to() with the options'
// dtype and device, and leaves `module` with the weights from before the training steps. Throws
// std::runtime_error if the file is incomplete or its weights do not fit.
VerificationReport verify_module(Module& module, const ForwardFunction& forward,
                                 const WeightFile& reference,
                                 const VerificationOptions& options = {});
VerificationReport verify_module(Layer& layer, const WeightFile& reference,
                                 const VerificationOptions& options = {});

// |actual - expected| / max(|expected|, min_norm), in the L2 norm.
double compute_relative_l2_error(const Tensor& actual, const Tensor& expected, double min_norm);

}  // namespace patchcraft
