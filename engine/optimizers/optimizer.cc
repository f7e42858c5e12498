#include "engine/optimizers/optimizer.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/text.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft {
namespace {

constexpr const char* kStepCountPrefix = "step_count/";

}  // namespace

OptimizerState SlotOptimizer::state_dict() const {
  OptimizerState result{step_count_};
  for (const auto& [name, state] : states_) {
    if (state.step_count == 0) continue;  // Its slots were created by a step that threw.
    for (size_t i = 0; i < state.slots.size(); ++i)
      result.tensors[traits_.slot_names[i] + "/" + name] = state.slots[i];
    if (traits_.stores_step_counts && state.step_count != step_count_)
      result.tensors[kStepCountPrefix + name] = Tensor::from<int64_t>({}, {state.step_count});
  }
  return result;
}

void SlotOptimizer::load_state_dict(const OptimizerState& state, const NamedTensors& parameters) {
  const auto throw_error = [&](std::string_view message) {
    throw std::runtime_error(
        std::format("invalid optimizer state for {}: {}", traits_.name, message));
  };
  if (state.step_count < 0) throw_error(std::format("step_count is {}", state.step_count));

  std::map<std::string, ParameterState> loaded;
  for (const auto& [key, tensor] : state.tensors) {
    const size_t separator = key.find('/');
    const bool is_step_count = traits_.stores_step_counts && key.starts_with(kStepCountPrefix);
    const bool is_slot = separator != std::string::npos &&
                         std::ranges::contains(traits_.slot_names, key.substr(0, separator));
    if (state.step_count == 0 || !(is_slot || is_step_count))
      throw_error(std::format("unexpected key {:?}", key));
    ParameterState& entry =
        loaded.try_emplace(key.substr(separator + 1), state.step_count).first->second;
    if (!is_step_count) continue;
    const bool is_integer = tensor.dtype() == DType::i64 && tensor.rank() == 0;
    entry.step_count = is_integer ? tensor.values<int64_t>()[0] : 0;
    if (entry.step_count < 1 || entry.step_count > state.step_count)
      throw_error(std::format("{:?} must be an i64 scalar in [1, {}]", key, state.step_count));
  }

  for (auto& [name, entry] : loaded) {
    for (const std::string& slot_name : traits_.slot_names) {
      const std::string key = slot_name + "/" + name;
      const std::string label = escape_for_terminal(key);
      if (!state.tensors.contains(key)) throw_error(label + " is missing");
      const Tensor& slot = state.tensors.at(key);
      // step() validates the slots of a frozen parameter when it is unfrozen.
      const Tensor& parameter = parameters.contains(name) ? parameters.at(name) : slot;
      if (slot.shape() != parameter.shape() || slot.dtype() != parameter.dtype()) {
        throw_error(std::format("{} is {} {}, expected {} {}", label, get_dtype_name(slot.dtype()),
                                to_string(slot.shape()), get_dtype_name(parameter.dtype()),
                                to_string(parameter.shape())));
      }
      if (!all_finite(slot)) throw_error(label + " is not finite");
      entry.slots.push_back(slot.to(slot.dtype()));
    }
  }
  step_count_ = state.step_count;
  states_ = std::move(loaded);
}

SlotOptimizer::UpdateGroups SlotOptimizer::prepare_updates(const NamedTensors& parameters,
                                                           const NamedTensors& gradients) {
  UpdateGroups groups;
  std::map<uint64_t, std::string> names_by_version;
  for (auto [name, parameter] : parameters) {
    const auto gradient = gradients.find(name);
    if (gradient == gradients.end()) continue;
    const ops::ArgumentValidator validator(traits_.name, parameter.dtype());
    if (traits_.min_rank > 0) validator.check_min_rank(name, parameter, traits_.min_rank);
    validator.check_shape("the gradient of " + name, gradient->second, parameter.shape());
    if (names_by_version.contains(parameter.version())) {  // It would be updated twice.
      validator.throw_error(std::format("{} and {} share their storage; register the tensor once",
                                        names_by_version[parameter.version()], name));
    }

    const Device device = parameter.device();
    kernels::ParameterUpdate update{.size = parameter.size(),
                                    .row_count = parameter.rank() > 0 ? parameter.shape()[0] : 1,
                                    .values = parameter.mutable_data(device),
                                    .gradient = gradient->second.data(device),
                                    .slots = {}};
    names_by_version[parameter.version()] = name;
    ParameterState& state = states_[name];
    state.slots.resize(traits_.slot_names.size());
    for (size_t i = 0; i < state.slots.size(); ++i) {
      const std::string key = traits_.slot_names[i] + "/" + name;
      Tensor& slot = state.slots[i];
      slot = slot.defined() ? slot.to(device)
                            : Tensor::full(parameter.shape(), 0, parameter.dtype(), device);
      validator.check_shape(key, slot, parameter.shape());
      update.slots[i] = slot.mutable_data(device);
    }
    groups[{device, parameter.dtype(), state.step_count + 1}].push_back(update);
  }
  return groups;
}

void SlotOptimizer::increment_step_counts(const NamedTensors& parameters,
                                          const NamedTensors& gradients) {
  ++step_count_;
  for (const auto& [name, parameter] : parameters) {
    if (gradients.contains(name)) ++states_.at(name).step_count;
  }
}

}  // namespace patchcraft
