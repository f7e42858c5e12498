#pragma once

#include "engine/optimizers/optimizer.h"

namespace patchcraft {

using kernels::SgdSettings;

// Stochastic gradient descent with momentum, as in torch.optim.SGD:
//
//     velocity = momentum * velocity + gradient + weight_decay * parameter
//     parameter -= learning_rate * velocity
//
// A slot is a state tensor per parameter. The slot "momentum" stores `velocity`.
class Sgd : public SlotOptimizer {
 public:
  explicit Sgd(const SgdSettings& settings = {})
      : SlotOptimizer({.name = "sgd", .slot_names = {"momentum"}}), settings_(settings) {}

  void step(const NamedTensors& parameters, const NamedTensors& gradients) override {
    const auto make_step = [&](int64_t /*step_count*/) { return kernels::SgdStep{settings_}; };
    dispatch_step(&KernelTable::sgd, make_step, parameters, gradients);
  }

  void set_learning_rate(double learning_rate) override { settings_.learning_rate = learning_rate; }

 private:
  SgdSettings settings_;
};

}  // namespace patchcraft
