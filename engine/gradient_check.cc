#include "engine/gradient_check.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>

#include "base/random.h"
#include "engine/autograd.h"
#include "engine/ops/ops.h"

namespace patchcraft {
namespace {

Tensor sample_normal_tensor(const Shape& shape, uint64_t stream) {
  Random random(0x67726164, stream);  // A seed that the caller's inputs are unlikely to share.
  Tensor tensor = Tensor::uninitialized(shape, DType::f64);
  for (double& value : tensor.mutable_values<double>()) value = random.sample_normal();
  return tensor;
}

Tensor compute_dot_product(const Context& context, const Tensor& left, const Tensor& right) {
  return ops::sum(context, ops::mul(context, left, right));
}

// A weighted sum, so that each element of the output has a different gradient.
Tensor compute_loss(const TensorFunction& function, const std::vector<Tensor>& inputs, Tape* tape) {
  const Context context{.kernels = Kernels::reference, .tape = tape};
  const Tensor output = function(context, inputs);
  return compute_dot_product(context, output, sample_normal_tensor(output.shape(), 0));
}

}  // namespace

void check_gradients(const TensorFunction& function, std::vector<Tensor> inputs, double tolerance) {
  Tape tape;
  for (Tensor& input : inputs) tape.watch(input = input.to(Device::cpu).to(DType::f64));
  tape.backward(compute_loss(function, inputs, &tape));

  for (size_t i = 0; i < inputs.size(); ++i) {
    // The derivative along a random direction tests all elements of the gradient at once.
    const Tensor direction = sample_normal_tensor(inputs[i].shape(), 1 + i);
    const auto compute_loss_at = [&](double step) {
      const Tensor steps = Tensor::full(direction.shape(), step, DType::f64);
      std::vector<Tensor> perturbed = inputs;
      perturbed[i] = ops::add({}, inputs[i], ops::mul({}, steps, direction));
      return to_vector(compute_loss(function, perturbed, nullptr))[0];
    };
    const double analytic =
        to_vector(compute_dot_product({}, tape.gradient(inputs[i]), direction))[0];
    double numerical = 0;
    const auto matches_finite_difference = [&](double step) {
      numerical = (compute_loss_at(step) - compute_loss_at(-step)) / (2 * step);
      const double magnitude = std::min(std::abs(analytic), std::abs(numerical));
      return std::abs(analytic - numerical) < tolerance * (1 + magnitude);
    };
    // A step across a non-differentiable point, as ReLU has at 0, is retried with a smaller one.
    if (!matches_finite_difference(1e-7) && !matches_finite_difference(1e-8)) {
      throw std::runtime_error(std::format(
          "check_gradients: the directional derivative for input {} is {} by autograd, but {} by "
          "finite differences",
          i, analytic, numerical));
    }
  }
}

}  // namespace patchcraft
