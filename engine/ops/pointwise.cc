// Ops that compute each output element from the input elements at the same index.
#include <format>
#include <variant>

#include "base/random.h"
#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft::ops {
namespace {

Tensor compute_binary(std::string_view op_name, const kernels::BinaryFormula& formula,
                      const Tensor& left, const Tensor& right) {
  ArgumentValidator(op_name, left.dtype()).check_shape("the right operand", right, left.shape());
  return dispatch_kernel(&KernelTable::binary, allocate_like(left), formula, left.size(), left,
                         right);
}

}  // namespace

Tensor add(const Context& context, const Tensor& left, const Tensor& right) {
  Tensor output = compute_binary("add", kernels::Add{}, left, right);
  record_backward(context, output, {left, right},
                  [](const Tensor& grad_output) { return std::vector{grad_output, grad_output}; });
  return output;
}

// Backward functions call ops with an empty context, so that nothing more is recorded.

Tensor subtract(const Context& context, const Tensor& left, const Tensor& right) {
  Tensor output = compute_binary("subtract", kernels::Subtract{}, left, right);
  record_backward(context, output, {left, right}, [](const Tensor& grad_output) {
    return std::vector{grad_output, negate({}, grad_output)};
  });
  return output;
}

Tensor mul(const Context& context, const Tensor& left, const Tensor& right) {
  Tensor output = compute_binary("mul", kernels::Multiply{}, left, right);
  record_backward(context, output, {left, right}, [left, right](const Tensor& grad_output) {
    return std::vector{mul({}, grad_output, right), mul({}, grad_output, left)};
  });
  return output;
}

Tensor apply_unary(const Context& context, std::string_view op_name,
                   const kernels::UnaryFormula& formula, const Tensor& input) {
  const ArgumentValidator validator(op_name, input.dtype());  // Requires a float dtype.
  Tensor output =
      dispatch_kernel(&KernelTable::unary, allocate_like(input), formula, input.size(), input);
  const Tensor saved =
      std::visit([&]<typename F>(const F&) { return F::kSavesOutput ? output : input; }, formula);
  record_backward(context, output, {input}, [formula, saved](const Tensor& grad_output) {
    return std::vector{dispatch_kernel(&KernelTable::unary_gradient, allocate_like(saved), formula,
                                       saved.size(), saved, grad_output)};
  });
  return output;
}

Tensor clamp(const Context& context, const Tensor& input, Clamp limits) {
  ArgumentValidator("clamp", input.dtype()).check_clamp(limits);
  return apply_unary(context, "clamp", limits, input);
}

Tensor dropout(const Context& context, const Tensor& input, double probability, uint64_t seed) {
  const ArgumentValidator validator("dropout", input.dtype());
  if (!(probability >= 0 && probability <= 1))
    validator.throw_error(std::format("expected a probability in [0, 1], got {}", probability));
  if (!context.training) return input;

  // Hashing the seed makes the masks of consecutive seeds independent.
  const kernels::DropoutMask mask{Random(seed).generate_u64(), probability};
  const auto apply_mask = [mask](const Tensor& tensor) {
    return dispatch_kernel(&KernelTable::dropout, allocate_like(tensor), mask, tensor.size(),
                           tensor);
  };
  Tensor output = apply_mask(input);
  record_backward(context, output, {input}, [apply_mask](const Tensor& grad_output) {
    return std::vector{apply_mask(grad_output)};
  });
  return output;
}

Tensor cast(const Context& context, const Tensor& input, DType dtype) {
  if (input.dtype() == dtype) return input;
  Tensor output = input.to(dtype);
  record_backward(context, output, {input},
                  [input_dtype = input.dtype()](const Tensor& grad_output) {
                    return std::vector{grad_output.to(input_dtype)};
                  });
  return output;
}

Tensor upcast_to_f32(const Context& context, const Tensor& input) {
  return input.dtype() == DType::bf16 ? cast(context, input, DType::f32) : input;
}

Tensor normalize_u8(const Tensor& bytes, DType dtype) {
  const ArgumentValidator validator("normalize_u8", dtype);
  if (bytes.dtype() != DType::u8)
    validator.throw_error(std::format("expected u8, got {}", get_dtype_name(bytes.dtype())));
  return dispatch_kernel(&KernelTable::normalize_u8,
                         Tensor::uninitialized(bytes.shape(), dtype, bytes.device()), bytes.size(),
                         bytes);
}

}  // namespace patchcraft::ops
