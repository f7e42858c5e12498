// The tensor-core kernels behind the fused blocks of kernels/fused.h. Activations and matrix
// operands are bf16; weights and accumulators are f32.
//
// With at most 64 channels, the kernels are limited by memory bandwidth. So training stores only z,
// the convolution output without the bias, and applies BatchNorm and the activation wherever z is
// read.
#pragma once

#include <cstdint>

#include "kernels/cuda/kernels.h"

namespace patchcraft::kernels::cuda {

inline constexpr int kRgbChannelCount = 3;
inline constexpr int kFilterSize = 5;

// A batch whose logical value is activation(norm(values)), or `values` if `norm` is null.
struct ActivationView {
  const BFloat16* values = nullptr;
  const ChannelNorm* norm = nullptr;
  Clamp activation = {};
};

// A 3x3 convolution with "same" padding, and its input: `pixels` for RGB, otherwise `features`.
// Pixels are multiplied by 255 before rounding to bf16, so byte values stay exact.
struct BlockConv {
  ImageShape input;
  int64_t out_channels = 0;
  const float* weight = nullptr;  // [out, in, 3, 3], or [out, in * filter_count, 3, 3].
  ActivationView features = {};
  const float* pixels = nullptr;
  const float* filters = nullptr;  // Null, or [filter_count, 5, 5], applied to `pixels` first.
  int64_t filter_count = 0;

  PATCHCRAFT_HOST_DEVICE ImageShape output() const {
    return {input.batch, input.height, input.width, out_channels};
  }
};

// The operands from which the gradient of z is computed on load. `grad_output` is the gradient of
// the activated `output`.
struct OutputGradient {
  ActivationView output;
  const BFloat16* grad_output;
  const ChannelGradient* channels;
};

// The operations that inference applies to z before storing it, in this order.
struct Epilogue {
  const ChannelNorm* norm;
  Clamp activation;
  const BFloat16* minuend;  // If not null, the result is minuend - activation(norm(z)).
  bool has_pool;            // kFusedPool
};

// tile_conv.cu

void forward_block_inference(const BlockConv& conv, const Epilogue& epilogue, BFloat16* output);

// Returns the sums of z and z * z.
PartialSums forward_block_training(const BlockConv& conv, BFloat16* z);

// Computes the gradient of the activated conv.features. If conv.features.norm is not null, returns
// the sums for that BatchNorm's backward pass.
PartialSums compute_block_input_gradient(const BlockConv& conv, const OutputGradient& grad_z,
                                         BFloat16* gradient);

// tile_weight_gradient.cu

void compute_block_weight_gradient(const BlockConv& conv, const OutputGradient& grad_z,
                                   float* gradient);

// epilogue.cu: the last block of a training sequence.

// output = activated input, or minuend - activated input if `minuend` is not null.
void store_activated(const ImageShape& shape, const ActivationView& input, const BFloat16* minuend,
                     BFloat16* output);
void pool_activated(const ImageShape& shape, const ActivationView& input, BFloat16* output);

// Returns the sums for the backward pass of the last block's BatchNorm. If `unpooled` is not null,
// `grad_output` is the gradient of the pool's output, and `unpooled` receives that of its input.
PartialSums compute_backward_sums(const ImageShape& shape, const ActivationView& output,
                                  const BFloat16* grad_output, BFloat16* unpooled);

}  // namespace patchcraft::kernels::cuda
