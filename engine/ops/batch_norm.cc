// BatchNorm in two kernels: one computes an affine map per channel, and one applies the maps.
#include <format>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft::ops {

Tensor batch_norm(const Context& context, const Tensor& input, const BatchNormState& state) {
  const ArgumentValidator validator("batch_norm", input.dtype());
  const kernels::ImageShape shape = validator.check_image(input);
  validator.check_batch_norm(shape.channels, state);
  const bool is_training = context.training;
  if (is_training && shape.pixel_count() < 2) {
    validator.throw_error(
        std::format("training requires batch * height * width >= 2, got {}", shape.pixel_count()));
  }

  // Untyped storage for one ChannelNorm per channel. It stays on the device, so a GPU never has to
  // synchronize with the CPU.
  const int64_t norm_size = sizeof(kernels::ChannelNorm) / get_element_size(input.dtype());
  const Tensor norms = allocate_like(input, {shape.channels, norm_size});
  if (is_training) {
    dispatch_kernel(&KernelTable::norms_from_batch, norms, shape, state.epsilon, state.momentum,
                    state.gamma, state.beta, input, state.running_mean, state.running_variance,
                    state.batches_tracked);
  } else {
    dispatch_kernel(&KernelTable::norms_from_running_statistics, norms, shape.channels,
                    state.epsilon, state.gamma, state.beta, state.running_mean,
                    state.running_variance);
  }

  Tensor output =
      dispatch_kernel(&KernelTable::batch_norm, allocate_like(input), shape, norms, input);
  record_backward(
      context, output, {input, state.gamma, state.beta}, [=](const Tensor& grad_output) {
        const Tensor grad_gamma = allocate_like(input, {shape.channels});
        const Tensor grad_beta = allocate_like(input, {shape.channels});
        const Tensor grad_input =
            dispatch_kernel(&KernelTable::batch_norm_gradient, allocate_like(input), shape,
                            is_training, norms, input, grad_output, grad_gamma, grad_beta);
        return std::vector{grad_input, grad_gamma, grad_beta};
      });
  return output;
}

}  // namespace patchcraft::ops
