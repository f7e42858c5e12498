// The SIMD kernels for training a sequence of fused blocks; see kernels/fused.h.
//
// BatchNorm's sums are accumulated as z is written, and BatchNorm and the activation are applied as
// z is read. The backward pass stores only the gradient of each activation. The summation order
// depends only on the shapes, so results are bitwise identical for any thread count.
#pragma once

#include "kernels/shapes.h"
#include "kernels/simd/packed_conv.h"
#include "kernels/simd/row_ops.h"

namespace patchcraft::kernels::simd {

// A batch whose logical value is activation(values).
struct ActivationView {
  ImageShape shape;
  const float* values;
  const Activation& activation;
};

// Computes z = conv(input) without the bias, and returns the sums of z and z * z. Unless
// supports_winograd_2d(conv), the input's activation must be the identity.
ChannelSums conv2d_training_forward(const ConvWeights& conv, const ActivationView& input, float* z);

struct ConvGradients {
  ConvWeights weights;

  // The sums for the backward pass of the previous block's BatchNorm.
  ChannelSums input_sums;
};

// `grad_input` receives the gradient of the activated input. `grad_input` and `input_sums` are
// computed only if supports_winograd_2d(conv).
ConvGradients conv2d_training_backward(const ConvWeights& conv, const ActivationView& input,
                                       const float* z, const float* grad_output,
                                       const OutputGradient& gradient, float* grad_input);

// output = activated input, or minuend - activated input if `minuend` is not null.
void store_activated(const ActivationView& input, const float* minuend, float* output);

// output = kFusedPool of the activated input.
void pool_activated(const ActivationView& input, float* output);

// The sums for the backward pass of the last block's BatchNorm, without and with pooling.
ChannelSums compute_backward_sums(const ActivationView& input, const float* grad_output);
ChannelSums compute_pooled_backward_sums(const ActivationView& input, const float* grad_pooled);

// Overwrites z with its gradient in a block with pooling. It works in place because memory use is
// at its peak at the start of the backward pass.
void replace_by_gradient(const ImageShape& shape, const OutputGradient& gradient,
                         const float* grad_pooled, float* z);

}  // namespace patchcraft::kernels::simd
