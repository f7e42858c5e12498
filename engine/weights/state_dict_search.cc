#include "engine/weights/state_dict_search.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <stdexcept>
#include <string_view>

#include "base/text.h"

namespace patchcraft {
namespace {

using TensorTable = std::map<std::string, const StoredTensor*>;
using Prefixes = std::vector<std::string>;

// torch.compile, DataParallel and activation checkpointing wrap a module at any depth, and each
// adds one component to its tensors' names. A leading "module." is kept, as part of the prefix.
std::string remove_wrapper_components(std::string_view name) {
  std::string result;
  for (size_t end = 0; (end = name.find_first_of("./")) != name.npos; name.remove_prefix(end + 1)) {
    const std::string_view component = name.substr(0, end + 1);
    const bool is_wrapper = component == "_orig_mod." ||
                            component == "_checkpoint_wrapped_module." ||
                            (component == "module." && result.ends_with('.'));
    if (!is_wrapper) result += component;
  }
  return result.append(name);
}

// A prefix matches an expected name if `tensors` contains prefix + name. Returns the prefixes with
// more than half the highest match count.
Prefixes find_candidate_prefixes(const TensorTable& tensors, const NameSet& expected_names) {
  std::map<std::string_view, int> match_counts;
  int max_match_count = 0;
  for (const std::string_view name : std::views::keys(tensors)) {
    for (size_t start = 0; start < name.size(); ++start) {
      const bool is_component_start =
          start == 0 || name[start - 1] == '.' || name[start - 1] == '/';
      if (is_component_start && expected_names.contains(name.substr(start)))
        max_match_count = std::max(max_match_count, ++match_counts[name.substr(0, start)]);
    }
  }
  Prefixes prefixes;
  for (const auto& [prefix, match_count] : match_counts) {
    if (2 * match_count > max_match_count) prefixes.emplace_back(prefix);
  }
  return prefixes;
}

// Returns the prefixes under the first key of the list below that has any; otherwise the prefixes
// in the outermost dict; otherwise all.
Prefixes select_conventional_prefixes(const Prefixes& prefixes) {
  for (const std::string_view key : {"netC", "model", "state_dict", "model_state_dict", ""}) {
    Prefixes selected;
    for (const std::string& prefix : prefixes) {
      if (key.empty() ? !prefix.contains('/') : prefix.substr(0, prefix.find_first_of("./")) == key)
        selected.push_back(prefix);
    }
    if (!selected.empty()) return selected;
  }
  return prefixes;
}

// A module that is registered under two names appears twice in a state dict.
bool have_equal_weights(const TensorTable& tensors, const std::string& first_prefix,
                        const std::string& second_prefix, const NameSet& expected_names) {
  return std::ranges::all_of(expected_names, [&](const std::string& name) {
    const auto first = tensors.find(first_prefix + name);
    const auto second = tensors.find(second_prefix + name);
    if (first == tensors.end() || second == tensors.end()) return first == second;
    return std::ranges::equal(first->second->load().bytes(), second->second->load().bytes());
  });
}

// The distinct first components of the tensor names.
std::vector<std::string> list_top_level_keys(const TensorTable& tensors) {
  std::set<std::string> keys;
  for (const std::string& name : std::views::keys(tensors))
    keys.insert(name.substr(0, name.find_first_of("./")));
  return {keys.begin(), keys.end()};
}

}  // namespace

StateDictMatch find_state_dict(const WeightIndex& index, const NameSet& expected_names) {
  TensorTable tensors;
  for (const auto& [name, stored] : index.tensors) {
    if (!tensors.emplace(remove_wrapper_components(name), &stored).second)
      throw std::runtime_error(std::format("the file holds {} twice", format_names({name})));
  }
  Prefixes candidates = find_candidate_prefixes(tensors, expected_names);
  if (candidates.empty()) {
    throw std::runtime_error(
        std::format("no tensor has a name of this network, such as {:?}; the file's keys are: {}",
                    *expected_names.begin(), format_names(list_top_level_keys(tensors))));
  }
  const Prefixes preferred = select_conventional_prefixes(candidates);
  const std::string& prefix = preferred.front();
  for (const std::string& other_prefix : preferred | std::views::drop(1)) {
    if (have_equal_weights(tensors, prefix, other_prefix, expected_names)) continue;
    throw std::runtime_error(std::format(
        "the file holds different weights for the network under {}; save one state dict alone",
        format_names(preferred)));
  }

  StateDictMatch match;
  const std::string_view dict_path = std::string_view(prefix).substr(0, prefix.rfind('/') + 1);
  for (const auto& [name, stored] : tensors) {
    if (std::string_view(name).substr(0, name.rfind('/') + 1) != dict_path) continue;
    if (name.starts_with(prefix)) {
      match.tensors[name.substr(prefix.size())] = stored;
    } else {
      match.outside_names.push_back(name.substr(dict_path.size()));
    }
  }
  std::erase_if(candidates, [&](const std::string& candidate) {
    return std::ranges::binary_search(preferred, candidate);
  });
  if (!candidates.empty()) {
    match.note = std::format("using the weights under {}, not those under {}",
                             format_names({prefix}), format_names(candidates));
  }
  return match;
}

std::string format_names(const std::vector<std::string>& names) {
  constexpr size_t kMaxNameCount = 6;
  constexpr size_t kMaxNameLength = 80;
  std::vector<std::string> quoted_names;
  for (const std::string& name : names | std::views::take(kMaxNameCount))
    quoted_names.push_back(std::format("{:?}", name.substr(0, kMaxNameLength)));
  if (names.size() > kMaxNameCount)
    quoted_names.push_back(std::format("and {} more", names.size() - kMaxNameCount));
  return names.empty() ? "none" : join(quoted_names, ", ");
}

}  // namespace patchcraft
