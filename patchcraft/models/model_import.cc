#include "patchcraft/models/model_import.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <stdexcept>

#include "engine/weights/state_dict_search.h"
#include "patchcraft/models/registry.h"

namespace patchcraft {
namespace {

// A configuration that the file may hold, with the names and shapes of its tensors.
struct Candidate {
  explicit Candidate(const ModelConfig& candidate_config) : config(candidate_config) {
    for (const auto& [name, tensor] : make_architecture(config)->state_dict())
      shapes[name] = tensor.shape();
  }

  int64_t count_matching_tensors(const StateDictMatch& match) const {
    return std::ranges::count_if(shapes, [&](const auto& entry) {
      const auto stored = match.tensors.find(entry.first);
      return stored != match.tensors.end() && stored->second->shape == entry.second;
    });
  }

  // Whether a tensor that this network lacks is a parameter of a layer. Ignoring a layer would
  // change the logits, unlike ignoring a counter, a mask or the class weights of a loss function.
  bool is_layer_parameter(const std::string& name, const Shape& shape) const {
    const std::string module_prefix = name.substr(0, name.find('.')) + '.';
    const auto next = shapes.lower_bound(module_prefix);
    const bool is_in_known_module = next != shapes.end() && next->first.starts_with(module_prefix);
    return name.ends_with(".bias") ||
           (name.ends_with(".weight") && (shape.size() >= 2 || is_in_known_module));
  }

  ModelConfig config;
  std::map<std::string, Shape> shapes;
};

std::vector<Candidate> list_candidates(const std::optional<ModelConfig>& stored_config) {
  if (stored_config) return {Candidate(*stored_config)};
  std::vector<Candidate> candidates;
  for (const RegistryEntry& entry : get_registry()) {
    for (const ModelConfig& config : entry.default_configs) candidates.emplace_back(config);
  }
  return candidates;
}

}  // namespace

ImportedWeights import_weights(const WeightIndex& index,
                               const std::optional<ModelConfig>& stored_config) {
  const std::vector<Candidate> candidates = list_candidates(stored_config);
  NameSet expected_names;
  for (const Candidate& candidate : candidates)
    expected_names.insert_range(std::views::keys(candidate.shapes));
  StateDictMatch match = find_state_dict(index, expected_names);
  const Candidate& best = *std::ranges::max_element(
      candidates, {},
      [&](const Candidate& candidate) { return candidate.count_matching_tensors(match); });

  ImportedWeights weights{best.config};
  std::vector<std::string> ignored_names = std::move(match.outside_names);
  for (const auto& [name, stored] : match.tensors) {
    if (best.shapes.contains(name)) {
      weights.tensors[name] = stored->load();
    } else if (best.is_layer_parameter(name, stored->shape)) {
      throw std::runtime_error(std::format("{} belongs to no layer", format_names({name})));
    } else {
      ignored_names.push_back(name);
    }
  }
  if (!match.note.empty()) weights.notes.push_back(match.note);
  if (!ignored_names.empty()) {
    weights.notes.push_back("ignoring tensors that are not part of the network: " +
                            format_names(ignored_names));
  }
  return weights;
}

}  // namespace patchcraft
