// Test cases for fused blocks on tensor cores, with their expected results.
#pragma once

#include <ostream>
#include <vector>

#include "engine/ops/ops.h"
#include "tests/engine/op_table.h"

namespace patchcraft::tests {

inline constexpr Backend kGpuF32{Kernels::tuned, Device::cuda, Precision::f32};
inline constexpr Backend kGpuBf16{Kernels::tuned, Device::cuda, Precision::bf16};

struct FusedCase {
  Shape image;                    // An RGB input has byte values.
  std::vector<int64_t> channels;  // Per block output. Inference has one block.
  bool training = true;
  bool has_filters = false;
  bool has_pool = false;
  bool has_minuend = false;
  Clamp activation = {};

  static FusedCase make_random(Random& random, bool training);

  // Returns the output and, in training, the gradients and the running statistics.
  Tensors run_on_gpu() const;

  // Computes the same op by op in f64, rounding to bf16 wherever the forward kernels do. Without
  // that rounding, so many values would cross an activation threshold that no tolerance could
  // detect a bug.
  Tensors compute_expected() const;

  // The maximum over all results of error / tolerance.
  double compute_normalized_error(const Tensors& actual, const Tensors& expected) const;

  friend std::ostream& operator<<(std::ostream& out, const FusedCase& test_case);
};

}  // namespace patchcraft::tests
