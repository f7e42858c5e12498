// The parameters of the pointwise operations between convolutions. The channel count is a multiple
// of kChannelBlock.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/formulas.h"

namespace patchcraft::kernels::simd {

// clamp(scale * z + shift) per channel: BatchNorm and the activation function. Training stores only
// z, the convolution output, and applies the Activation wherever z is read.
struct Activation {
  std::vector<float> scale;
  std::vector<float> shift;
  Clamp clamp = {};

  static Activation make_identity(int64_t channels) {
    return {std::vector<float>(channels, 1), std::vector<float>(channels, 0)};
  }
};

// The gradient of the convolution output z, given grad_output, the gradient of activation(z). Per
// channel, BatchNorm's backward pass gives
//     grad_z = grad_output_coefficient * masked_grad_output + input_coefficient * z + constant
// where masked_grad_output is zero wherever the clamp saturates.
struct OutputGradient {
  Activation activation;
  std::vector<float> grad_output_coefficient;
  std::vector<float> input_coefficient;
  std::vector<float> constant;

  // grad_z = z, for a buffer in which z has already been replaced by its gradient.
  static OutputGradient make_passthrough(int64_t channels) {
    return {Activation::make_identity(channels), std::vector<float>(channels, 0),
            std::vector<float>(channels, 1), std::vector<float>(channels, 0)};
  }
};

// Adds `partial_sums`, [2, channels], to `sums` and zeroes `partial_sums`. f32 sums are accurate
// only over a few rows.
inline void flush_sums(std::vector<float>& partial_sums, ChannelSums& sums) {
  const size_t channels = sums.sum.size();
  for (size_t c = 0; c < channels; ++c) {
    sums.sum[c] += std::exchange(partial_sums[c], 0);
    sums.sum_times_input[c] += std::exchange(partial_sums[channels + c], 0);
  }
}

}  // namespace patchcraft::kernels::simd
