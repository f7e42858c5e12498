// The ops: differentiable functions from tensors to a tensor. Each validates its arguments
// (throwing std::invalid_argument), dispatches a kernel, and records its backward function if the
// context has a tape.
//
// Images are [batch, height, width, channels], and weights have PyTorch's shapes. The tensors of
// one call have the same device and dtype: f32, or on the CPU also f64. Negative axes count from
// the end.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/tensor.h"
#include "kernels/formulas.h"
#include "kernels/shapes.h"

namespace patchcraft {

using kernels::Clamp;
using kernels::ConvGeometry;

namespace ops {

// ---- pointwise.cc

// Applies a formula from kernels/formulas.h to each element. The unary ops wrap this function.
Tensor apply_unary(const Context& context, std::string_view op_name,
                   const kernels::UnaryFormula& formula, const Tensor& input);

inline Tensor sigmoid(const Context& context, const Tensor& input) {
  return apply_unary(context, "sigmoid", kernels::Sigmoid{}, input);
}

inline Tensor negate(const Context& context, const Tensor& input) {
  return apply_unary(context, "negate", kernels::Negate{}, input);
}

Tensor clamp(const Context& context, const Tensor& input, Clamp limits);

// The operands have the same shape; there is no broadcasting.
Tensor add(const Context& context, const Tensor& left, const Tensor& right);
Tensor subtract(const Context& context, const Tensor& left, const Tensor& right);
Tensor mul(const Context& context, const Tensor& left, const Tensor& right);

// In training, zeroes each element with `probability` and divides the others by 1 - probability.
// Otherwise returns `input`. The mask depends only on `seed`, so each call needs a new seed.
Tensor dropout(const Context& context, const Tensor& input, double probability, uint64_t seed);

// Converts to `dtype`; the backward pass converts the gradient to the input's dtype. Returns
// `input` if it already has `dtype`.
Tensor cast(const Context& context, const Tensor& input, DType dtype);

// Converts bf16, which only fused kernels accept, to f32. Returns other inputs unchanged.
Tensor upcast_to_f32(const Context& context, const Tensor& input);

// Maps u8 values in [0, 255] to [0, 1].
Tensor normalize_u8(const Tensor& bytes, DType dtype);

// ---- matrix.cc

// [m, k] x [k, n] = [m, n]
Tensor matmul(const Context& context, const Tensor& left, const Tensor& right);

// Swaps the last two axes.
Tensor transpose(const Context& context, const Tensor& input);

// Joins tensors whose shapes differ only along `axis`.
Tensor concat(const Context& context, const std::vector<Tensor>& inputs, int64_t axis);

// Returns [batch, features]. The features of an image (a tensor of rank 4) are ordered
// (channel, y, x) as in PyTorch, so that a following linear layer can load PyTorch's weights.
// To keep the order of the elements, use Tensor::reshaped.
Tensor flatten(const Context& context, const Tensor& input);

// ---- reduction.cc

// These reduce all elements to a scalar.
Tensor sum(const Context& context, const Tensor& input);
Tensor mean(const Context& context, const Tensor& input);

// These remove `axis`.
Tensor sum(const Context& context, const Tensor& input, int64_t axis);
Tensor mean(const Context& context, const Tensor& input, int64_t axis);

// Both losses return the mean over the batch, and differentiate only with respect to `logits`.

// logits: [batch], targets: [batch] in [0, 1].
Tensor binary_cross_entropy_with_logits(const Context& context, const Tensor& logits,
                                        const Tensor& targets);

// Softmax cross-entropy. logits: [batch, classes], labels: i64 [batch] of class indices. The labels
// may be on any device, but are validated on the CPU, so labels on a GPU cause a synchronization.
Tensor cross_entropy(const Context& context, const Tensor& logits, const Tensor& labels);

// ---- conv.cc

// Cross-correlation with zero padding. weight: [out_channels, in_channels, kernel_size,
// kernel_size], bias: [out_channels] or undefined.
Tensor conv2d(const Context& context, const Tensor& input, const Tensor& weight, const Tensor& bias,
              ConvGeometry geometry);

// Applies each of the constant `filters` [filter_count, 1, size, size] to each channel separately,
// with "same" padding. Output channel = filter_count * input channel + filter index. With a nonzero
// `filter_tile_size`, each tile of that size is filtered as a separate image.
Tensor filter_bank(const Context& context, const Tensor& input, const Tensor& filters,
                   int64_t filter_tile_size = 0);

// input W^T + bias along the last axis. weight: [out_features, in_features], bias: [out_features]
// or undefined.
Tensor linear(const Context& context, const Tensor& input, const Tensor& weight,
              const Tensor& bias);

// ---- pool.cc

// The divisor includes the zero padding.
Tensor avg_pool2d(const Context& context, const Tensor& input, ConvGeometry geometry);

// Returns [batch, output_size, output_size, channels].
Tensor adaptive_avg_pool2d(const Context& context, const Tensor& input, int64_t output_size);

// Ignores the padding, which is at most half of the kernel size.
Tensor max_pool2d(const Context& context, const Tensor& input, ConvGeometry geometry);

// ---- batch_norm.cc

struct BatchNormState {
  Tensor gamma;  // These four are [channels].
  Tensor beta;
  Tensor running_mean;
  Tensor running_variance;
  Tensor batches_tracked = Tensor::full({}, 0, DType::i64);
  double epsilon = 1e-5;
  double momentum = 0.1;
};

// Normalizes each channel by the running statistics. In training, it uses the statistics of the
// batch instead, and updates the running statistics in place.
Tensor batch_norm(const Context& context, const Tensor& input, const BatchNormState& state);

}  // namespace ops
}  // namespace patchcraft
