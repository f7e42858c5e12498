// Defines a differentiable op outside the engine, and verifies it with finite differences.
//
// The op is softplus, y = log(1 + exp(x)), whose derivative is sigmoid(x). Its forward pass is a
// loop on the CPU; a function that only calls existing ops needs no backward function, and runs on
// every device.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include "engine/autograd.h"
#include "engine/gradient_check.h"
#include "engine/ops/ops.h"

namespace {

using namespace patchcraft;

Tensor softplus(const Context& context, const Tensor& input) {
  // The forward pass, in a form that cannot overflow. check_gradients needs f64, so the output has
  // the dtype of the input.
  std::vector<double> values = to_vector(input);
  for (double& x : values) x = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  Tensor output = Tensor::from(input.shape(), values).to(input.dtype()).to(input.device());

  // The backward pass returns one gradient per input. It captures what it needs by value, and calls
  // ops with an empty context, so that they are not recorded.
  record_backward(context, output, {input}, [input](const Tensor& grad_output) {
    return std::vector{ops::mul({}, grad_output, ops::sigmoid({}, input))};
  });
  return output;
}

}  // namespace

int main() try {
  const Tensor x = Tensor::from<float>({2, 2}, {-2, 0, 1, 30});
  const Tensor weight = Tensor::from<float>({2, 1}, {0.5, -0.1});

  // The new op composes with the engine's. This throws if a gradient is wrong.
  check_gradients(
      [](const Context& context, const std::vector<Tensor>& inputs) {
        return softplus(context, ops::matmul(context, inputs[0], inputs[1]));
      },
      {x, weight});
  std::puts("The gradients agree with finite differences.");

  Tape tape;
  tape.watch(x);
  const Context context{.tape = &tape};
  const Tensor y = softplus(context, x);
  tape.backward(ops::sum(context, y));
  const Tensor gradient = tape.gradient(x);
  for (int64_t i = 0; i < x.size(); ++i) {
    std::printf("softplus(%g) = %.4f, derivative %.4f\n", x.values<float>()[i],
                y.values<float>()[i], gradient.values<float>()[i]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
