#include "patchcraft/training/checkpoint.h"

#include <format>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/error_message.h"
#include "base/text.h"
#include "data/dataset/split_record.h"
#include "engine/weights/stored_json.h"
#include "patchcraft/training/recipes/registry.h"

namespace patchcraft {
namespace {

using Json = nlohmann::json;

constexpr const char* kTrainingKey = "patchcraft.training";

// Calls visit(key, field) for each stored field. A key is a JSON pointer into the metadata entry
// kTrainingKey. The keys are part of the file format, and must not change.
void visit_stored_fields(auto& checkpoint, const auto& visit) {
  auto& schedule = checkpoint.schedule;
  visit("/schedule/step", schedule.step);
  visit("/schedule/position", schedule.position);
  visit("/schedule/lr", schedule.learning_rate);
  visit("/schedule/validation_due", schedule.is_validation_due);
  visit("/schedule/last_due_step", schedule.last_due_step);
  visit("/schedule/last_validated_step", schedule.last_validated_step);
  visit("/schedule/best/accuracy", schedule.best_score.accuracy);
  visit("/schedule/best/loss", schedule.best_score.loss);
  visit("/schedule/best_step", schedule.best_step);
  visit("/schedule/accuracy_to_beat", schedule.plateau_best_accuracy);
  visit("/schedule/validations_without_gain", schedule.plateau_validation_count);
  visit("/schedule/drops", schedule.lr_reduction_count);
  visit("/schedule/run_down", schedule.min_lr_reached);
  visit("/data/train_fingerprint", checkpoint.data.train_fingerprint);
  visit("/data/validation_fingerprint", checkpoint.data.validation_fingerprint);
  visit("/data/bad_train", checkpoint.data.unreadable_train_indices);
  visit("/data/bad_validation", checkpoint.data.unreadable_validation_indices);
  visit("/log_lines", checkpoint.log_line_count);
}

template <typename T>
void read_stored_field(const Json& state, const char* key, T& field) {
  field = from_stored_json<T>(state.at(Json::json_pointer(key)));
  if constexpr (std::is_same_v<T, int64_t>) {  // The limit keeps the schedule from overflowing.
    if (field < 0 || field > int64_t{1} << 56)
      throw std::runtime_error(std::format("{} = {} is outside [0, 2^56]", key + 1, field));
  }
}

RulesVersion parse_rules_version(const Json& state) {
  const auto version = from_stored_json<int64_t>(state.value("rules_version", Json(1)));
  if (version != 1 && version != 2)
    throw std::runtime_error(std::format("rules_version {} needs a newer patchcraft", version));
  return static_cast<RulesVersion>(version);
}

void override_run_length(Checkpoint& checkpoint, const RecipeOptions& overrides) {
  const RecipeOptions stored = checkpoint.recipe->options;
  checkpoint.recipe = make_recipe(apply_overrides(stored, overrides));
  for (const auto& [name, value] : checkpoint.recipe->options) {
    if (value == stored.at(name) || name == "steps" || name == "epochs") continue;
    throw std::runtime_error(
        std::format("this run has --{} {}, not {}; to change it, start a new run with --init", name,
                    stored.at(name), value));
  }
}

// An optimizer accepts a state with other parameter names, but every step of a run updates all
// parameters. The keys of `state` are SLOT/PARAMETER.
void check_parameter_names(const OptimizerState& state, const NamedTensors& parameters) {
  std::set<std::string> names;
  for (const auto& [key, tensor] : state.tensors) {
    const std::string name = key.substr(key.find('/') + 1);
    if (!parameters.contains(name))
      throw std::runtime_error(std::format("invalid optimizer state: unexpected key {:?}", key));
    names.insert(name);
  }
  for (const auto& [name, parameter] : parameters) {
    if (state.step_count > 0 && !names.contains(name))
      throw std::runtime_error(std::format("invalid optimizer state: {} is missing", name));
  }
}

}  // namespace

Checkpoint create_initial_checkpoint(const RecipeOptions& overrides,
                                     const std::string& initial_model_path) {
  if (initial_model_path.empty()) {
    Checkpoint checkpoint{make_recipe(overrides)};
    checkpoint.model.provenance = "trained from scratch";
    return checkpoint;
  }
  const Model initial_model = load_model(initial_model_path);
  Checkpoint checkpoint{make_recipe(overrides, &initial_model.config())};
  try {
    checkpoint.model.network->load_state_dict(initial_model.network->state_dict());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::format("the weights of --init do not fit this recipe or ablation: {}", error.what()));
  }
  checkpoint.model.provenance = "fine-tuned from model " + initial_model.compute_hash();
  for (const std::string& name : find_split_file_names(initial_model.provenance))
    checkpoint.model.provenance += std::format(" ({})", name);
  return checkpoint;
}

Checkpoint load_checkpoint(const std::string& path, const RecipeOptions& overrides) {
  const WeightFile file = read_weight_file(path);
  Checkpoint checkpoint = [&] {
    try {
      return deserialize_checkpoint(file);
    } catch (const std::exception& error) {
      throw std::runtime_error(std::format("cannot resume from {}: {}", escape_for_terminal(path),
                                           format_exception(error)));
    }
  }();
  override_run_length(checkpoint, overrides);
  return checkpoint;
}

Checkpoint deserialize_checkpoint(const WeightFile& file) {
  if (!file.metadata.contains(kTrainingKey))
    throw std::runtime_error("the file is a model without a training state");
  const Json state = parse_stored_json(file.metadata.at(kTrainingKey));
  Checkpoint checkpoint{.recipe = make_recipe(state.at("recipe").get<RecipeOptions>()),
                        .model = load_model_from_weights(file),
                        .rules_version = parse_rules_version(state)};
  if (checkpoint.recipe->settings.model != checkpoint.model.config())
    throw std::runtime_error("the recipe and the model differ in architecture, size or ablation");
  visit_stored_fields(checkpoint,
                      [&](const char* key, auto& field) { read_stored_field(state, key, field); });
  if (const double learning_rate = checkpoint.schedule.learning_rate; learning_rate < 0)
    throw std::runtime_error(std::format("schedule/lr = {} is negative", learning_rate));

  OptimizerState optimizer_state{.step_count = checkpoint.schedule.step};
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with(kOptimizerPrefix))
      optimizer_state.tensors[name.substr(kOptimizerPrefix.size())] = tensor;
  }
  const NamedTensors parameters = checkpoint.model.network->parameters();
  check_parameter_names(optimizer_state, parameters);
  checkpoint.optimizer->load_state_dict(optimizer_state, parameters);
  return checkpoint;
}

std::string serialize_checkpoint(const Checkpoint& checkpoint) {
  WeightFile file = to_weight_file(checkpoint.model);
  for (const auto& [name, tensor] : checkpoint.optimizer->state_dict().tensors)
    file.tensors[std::string(kOptimizerPrefix) + name] = tensor;
  for (const auto& [name, tensor] : file.tensors) {
    if (!all_finite(tensor))
      throw std::runtime_error(
          std::format("{} is no longer finite; start a new run with a lower --lr", name));
  }
  Json state = {{"recipe", checkpoint.recipe->options},
                {"rules_version", std::to_underlying(checkpoint.rules_version)}};
  visit_stored_fields(checkpoint, [&](const char* key, const auto& field) {
    state[Json::json_pointer(key)] = field;
  });
  file.metadata[kTrainingKey] = state.dump();
  return serialize_safetensors(file);
}

}  // namespace patchcraft
