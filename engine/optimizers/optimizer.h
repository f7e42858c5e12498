// The interface of optimizers, and the implementation that SGD, Adam and Muon share.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/dispatch.h"

namespace patchcraft {

// The state that a checkpoint stores to resume an optimizer. It excludes the hyperparameters.
struct OptimizerState {
  int64_t step_count = 0;
  NamedTensors tensors = {};
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  // Updates each parameter in place from the gradient of the same name. A parameter without a
  // gradient is frozen: it gets no update, no weight decay and no state.
  virtual void step(const NamedTensors& parameters, const NamedTensors& gradients) = 0;

  virtual void set_learning_rate(double learning_rate) = 0;

  // The tensors share the optimizer's storage, so the next step modifies them.
  virtual OptimizerState state_dict() const = 0;

  // Copies `state`. Throws, and changes nothing, unless its tensors are finite and have the shapes
  // and dtypes of their `parameters`. `state` and `parameters` may have different names, because
  // parameters can be frozen and unfrozen between steps.
  virtual void load_state_dict(const OptimizerState& state, const NamedTensors& parameters) = 0;
};

// An optimizer whose state is one or two tensors ("slots") per parameter, stored under the keys
// SLOT/PARAMETER. A slot has the shape of its parameter, starts at zero, and is moved to
// the parameter's device at each step.
class SlotOptimizer : public Optimizer {
 public:
  OptimizerState state_dict() const override;
  void load_state_dict(const OptimizerState& state, const NamedTensors& parameters) override;

 protected:
  struct Traits {
    const char* name;
    std::vector<std::string> slot_names;
    int64_t min_rank = 0;  // The lowest rank that a parameter may have.

    // If true, a parameter whose step count differs from the optimizer's stores it as an i64 scalar
    // under the key step_count/PARAMETER.
    bool stores_step_counts = false;
  };

  explicit SlotOptimizer(Traits traits) : traits_(std::move(traits)) {}

  // Calls entry(make_step(step_count), updates) for all parameters that have a gradient.
  // `step_count` counts the updates of those parameters, including this one.
  template <typename Signature, typename StepFactory>
  void dispatch_step(kernels::Kernel<Signature> KernelTable::* entry, const StepFactory& make_step,
                     const NamedTensors& parameters, const NamedTensors& gradients) {
    for (const auto& [key, updates] : prepare_updates(parameters, gradients)) {
      const auto& [device, dtype, step_count] = key;
      get_kernel(entry, device, dtype)(make_step(step_count), updates);
    }
    increment_step_counts(parameters, gradients);
  }

 private:
  struct ParameterState {
    int64_t step_count = 0;
    std::vector<Tensor> slots = {};
  };

  using UpdateGroups =
      std::map<std::tuple<Device, DType, int64_t>, std::vector<kernels::ParameterUpdate>>;

  // Validates the arguments, and creates the missing slots.
  UpdateGroups prepare_updates(const NamedTensors& parameters, const NamedTensors& gradients);
  void increment_step_counts(const NamedTensors& parameters, const NamedTensors& gradients);

  Traits traits_;
  int64_t step_count_ = 0;
  std::map<std::string, ParameterState> states_;
};

}  // namespace patchcraft
