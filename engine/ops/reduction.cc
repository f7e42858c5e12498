// Sums, means and losses.
#include <format>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft::ops {
namespace {

enum class Reduction { sum, mean };

Tensor reduce_axis(const Context& context, Reduction reduction, const Tensor& input, int64_t axis) {
  const ArgumentValidator validator(reduction == Reduction::sum ? "sum" : "mean", input.dtype());
  axis = validator.check_axis(input, axis);
  const kernels::AxisShape shape = to_axis_shape(input.shape(), axis);
  const double divisor = reduction == Reduction::mean ? shape.length : 1;
  Shape output_shape = input.shape();
  output_shape.erase(output_shape.begin() + axis);

  Tensor output =
      dispatch_kernel(&KernelTable::sum, allocate_like(input, output_shape), shape, divisor, input);
  record_backward(context, output, {input},
                  [=, input_shape = input.shape()](const Tensor& grad_output) {
                    return std::vector{dispatch_kernel(&KernelTable::broadcast,
                                                       allocate_like(grad_output, input_shape),
                                                       shape, divisor, grad_output)};
                  });
  return output;
}

}  // namespace

Tensor sum(const Context& context, const Tensor& input, int64_t axis) {
  return reduce_axis(context, Reduction::sum, input, axis);
}

Tensor mean(const Context& context, const Tensor& input, int64_t axis) {
  return reduce_axis(context, Reduction::mean, input, axis);
}

Tensor sum(const Context& context, const Tensor& input) {
  return sum(context, input.reshaped({input.size()}), 0);
}

Tensor mean(const Context& context, const Tensor& input) {
  return mean(context, input.reshaped({input.size()}), 0);
}

Tensor binary_cross_entropy_with_logits(const Context& context, const Tensor& logits,
                                        const Tensor& targets) {
  const ArgumentValidator validator("binary_cross_entropy_with_logits", logits.dtype());
  validator.check_rank("the logits", logits, 1);
  validator.check_shape("the targets", targets, logits.shape());

  Tensor loss = dispatch_kernel(&KernelTable::binary_cross_entropy, allocate_like(logits, {}),
                                logits.size(), logits, targets);
  record_backward(context, loss, {logits}, [logits, targets](const Tensor& grad_loss) {
    return std::vector{dispatch_kernel(&KernelTable::binary_cross_entropy_gradient,
                                       allocate_like(logits), logits.size(), logits, targets,
                                       grad_loss)};
  });
  return loss;
}

Tensor cross_entropy(const Context& context, const Tensor& logits, const Tensor& labels) {
  const ArgumentValidator validator("cross_entropy", logits.dtype());
  validator.check_rank("the logits", logits, 2);
  const int64_t batch = logits.shape()[0];
  const int64_t class_count = logits.shape()[1];
  if (labels.dtype() != DType::i64 || labels.shape() != Shape{batch}) {
    validator.throw_error(std::format("expected the labels to be i64 [{}], got {} {}", batch,
                                      get_dtype_name(labels.dtype()), to_string(labels.shape())));
  }
  const Tensor host_labels = labels.to(Device::cpu);
  for (const int64_t label : host_labels.values<int64_t>()) {
    if (label < 0 || label >= class_count)
      validator.throw_error(std::format("label {} is outside [0, {})", label, class_count));
  }

  const Tensor device_labels = labels.to(logits.device());
  Tensor loss = dispatch_kernel(&KernelTable::cross_entropy, allocate_like(logits, {}), batch,
                                class_count, logits, device_labels);
  record_backward(context, loss, {logits}, [=](const Tensor& grad_loss) {
    return std::vector{dispatch_kernel(&KernelTable::cross_entropy_gradient, allocate_like(logits),
                                       batch, class_count, logits, device_labels, grad_loss)};
  });
  return loss;
}

}  // namespace patchcraft::ops
