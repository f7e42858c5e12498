#pragma once

#include "engine/optimizers/optimizer.h"

namespace patchcraft {

using kernels::AdamSettings;

// Adam (Kingma and Ba, 2015), or AdamW if `weight_decay` is nonzero. As in PyTorch, the bias
// correction uses each parameter's own step count.
class Adam : public SlotOptimizer {
 public:
  explicit Adam(const AdamSettings& settings = {})
      : SlotOptimizer(
            {.name = "adam", .slot_names = {"first", "second"}, .stores_step_counts = true}),
        settings_(settings) {}

  void step(const NamedTensors& parameters, const NamedTensors& gradients) override {
    const auto make_step = [&](int64_t count) { return kernels::AdamStep(settings_, count); };
    dispatch_step(&KernelTable::adam, make_step, parameters, gradients);
  }

  void set_learning_rate(double learning_rate) override { settings_.learning_rate = learning_rate; }

 private:
  AdamSettings settings_;
};

}  // namespace patchcraft
