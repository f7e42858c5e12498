// Average and max pooling.
#include <format>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft::ops {
namespace {

kernels::PoolShape check_pool(const ArgumentValidator& validator, const Tensor& input,
                              ConvGeometry geometry) {
  const kernels::ImageShape image = validator.check_image(input);
  validator.check_geometry(geometry, image);
  return {image, {image.height, geometry}, {image.width, geometry}};
}

Tensor average_windows(const Context& context, const Tensor& input,
                       const kernels::PoolShape& shape) {
  Tensor output = dispatch_kernel(&KernelTable::average_pool,
                                  allocate_like(input, to_shape(shape.output())), shape, input);
  record_backward(context, output, {input}, [shape](const Tensor& grad_output) {
    return std::vector{dispatch_kernel(&KernelTable::average_pool_gradient,
                                       allocate_like(grad_output, to_shape(shape.input)), shape,
                                       grad_output)};
  });
  return output;
}

}  // namespace

Tensor avg_pool2d(const Context& context, const Tensor& input, ConvGeometry geometry) {
  const ArgumentValidator validator("avg_pool2d", input.dtype());
  return average_windows(context, input, check_pool(validator, input, geometry));
}

Tensor adaptive_avg_pool2d(const Context& context, const Tensor& input, int64_t output_size) {
  const ArgumentValidator validator("adaptive_avg_pool2d", input.dtype());
  const kernels::ImageShape image = validator.check_image(input);
  if (output_size < 1)
    validator.throw_error(std::format("expected output_size >= 1, got {}", output_size));
  return average_windows(context, input,
                         {image, {image.height, {}, output_size}, {image.width, {}, output_size}});
}

Tensor max_pool2d(const Context& context, const Tensor& input, ConvGeometry geometry) {
  const ArgumentValidator validator("max_pool2d", input.dtype());
  const kernels::PoolShape shape = check_pool(validator, input, geometry);
  if (2 * geometry.padding > geometry.kernel_size) {  // So that no window is entirely padding.
    validator.throw_error(std::format("padding {} exceeds half of kernel_size {}", geometry.padding,
                                      geometry.kernel_size));
  }

  Tensor output = dispatch_kernel(&KernelTable::max_pool,
                                  allocate_like(input, to_shape(shape.output())), shape, input);
  record_backward(context, output, {input}, [shape, input](const Tensor& grad_output) {
    return std::vector{dispatch_kernel(&KernelTable::max_pool_gradient, allocate_like(input), shape,
                                       input, grad_output)};
  });
  return output;
}

}  // namespace patchcraft::ops
