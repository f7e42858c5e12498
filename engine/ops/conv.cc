// Convolution, and its special cases filter_bank and linear.
#include <format>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"
#include "engine/ops/fused.h"

namespace patchcraft::ops {

Tensor conv2d(const Context& context, const Tensor& input, const Tensor& weight, const Tensor& bias,
              ConvGeometry geometry) {
  const ArgumentValidator validator("conv2d", input.dtype());
  const kernels::ImageShape image = validator.check_image(input);
  const int64_t out_channels = validator.check_conv(image.channels, weight, bias, geometry);
  validator.check_geometry(geometry, image);
  const kernels::ConvShape shape{image, out_channels, geometry};

  // In inference, use the faster fused kernel if it supports this shape. A ConvBlock may also have
  // BatchNorm, an activation and pooling; this one does not.
  const Context inference_context{.kernels = context.kernels};
  const ConvBlock block{.weight = weight, .bias = bias, .geometry = geometry};
  Tensor output =
      !context.training && count_fusable_blocks(inference_context, {&block, 1}, input) == 1
          ? fused_inference(inference_context, block, input)
          : dispatch_kernel(&KernelTable::conv2d, allocate_like(input, to_shape(shape.output())),
                            shape, input, weight, bias);

  // The network's input, frozen parameters and an absent bias are not tracked.
  const bool needs_grad_input = is_tracked(context, input);
  const bool needs_grad_weight = is_tracked(context, weight);
  const bool needs_grad_bias = is_tracked(context, bias);
  record_backward(context, output, {input, weight, bias}, [=](const Tensor& grad_output) {
    std::vector<Tensor> gradients(3);
    if (needs_grad_input) {
      gradients[0] = dispatch_kernel(&KernelTable::conv2d_input_gradient, allocate_like(input),
                                     shape, grad_output, weight);
    }
    if (needs_grad_weight) {
      gradients[1] = dispatch_kernel(&KernelTable::conv2d_weight_gradient, allocate_like(weight),
                                     shape, input, grad_output);
    }
    if (needs_grad_bias)
      gradients[2] = sum({}, grad_output.reshaped({shape.output().pixel_count(), out_channels}), 0);
    return gradients;
  });
  return output;
}

Tensor filter_bank(const Context& context, const Tensor& input, const Tensor& filters,
                   int64_t filter_tile_size) {
  const ArgumentValidator validator("filter_bank", input.dtype());
  const kernels::ImageShape image = validator.check_image(input);
  const int64_t out_channels = validator.check_filter_bank(image.channels, filters);
  if (filter_tile_size < 0)
    validator.throw_error(std::format("expected filter_tile_size >= 0, got {}", filter_tile_size));
  const kernels::FilterBankShape shape{image, filters.shape()[0], filters.shape()[2],
                                       filter_tile_size};

  const Shape output_shape = {image.batch, image.height, image.width, out_channels};
  Tensor output = dispatch_kernel(&KernelTable::filter_bank, allocate_like(input, output_shape),
                                  shape, input, filters);
  record_backward(context, output, {input}, [shape, filters](const Tensor& grad_output) {
    return std::vector{dispatch_kernel(&KernelTable::filter_bank_gradient,
                                       allocate_like(grad_output, to_shape(shape.input)), shape,
                                       grad_output, filters)};
  });
  return output;
}

Tensor linear(const Context& context, const Tensor& input, const Tensor& weight,
              const Tensor& bias) {
  const ArgumentValidator validator("linear", input.dtype());
  validator.check_min_rank("the input", input, 1);
  validator.check_rank("the weight", weight, 2);
  const int64_t in_features = input.shape().back();
  const int64_t out_features = weight.shape()[0];
  validator.check_shape("the weight", weight, {out_features, in_features});
  if (bias.defined()) validator.check_shape("the bias", bias, {out_features});

  // A 1x1 convolution of 1x1 images. Unlike matmul, its rounding does not depend on the batch size.
  Shape output_shape = input.shape();
  output_shape.back() = out_features;
  return conv2d(context, input.reshaped({input.size() / in_features, 1, 1, in_features}),
                weight.reshaped({out_features, in_features, 1, 1}), bias, ConvGeometry{})
      .reshaped(output_shape);
}

}  // namespace patchcraft::ops
