#pragma once

#include <functional>

#include "engine/autograd.h"
#include "layers/module.h"

namespace patchcraft {

struct LossAndGradients {
  Tensor loss;
  NamedTensors gradients;  // One for each of module.parameters(), under the same name.
};

// One forward and backward pass in training mode. `compute_loss` runs `module` with the context
// that it receives and returns a scalar. On a GPU this only enqueues the kernels.
inline LossAndGradients compute_loss_and_gradients(
    const Module& module, const Backend& backend,
    const std::function<Tensor(const Context&)>& compute_loss) {
  Tape tape;
  const NamedTensors parameters = module.parameters();
  for (const auto& [name, parameter] : parameters) tape.watch(parameter);

  Context context = Context::from_backend(backend);
  context.training = true;
  context.tape = &tape;
  LossAndGradients result = {compute_loss(context), {}};

  tape.backward(result.loss);
  for (const auto& [name, parameter] : parameters)
    result.gradients[name] = tape.gradient(parameter);
  return result;
}

}  // namespace patchcraft
