#include "data/dataset/holdout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "base/random.h"

namespace patchcraft {
namespace {

using ClassCounts = std::array<int64_t, 2>;  // Real, generated.

struct Group {
  int64_t id = kUnreadableGroup;
  uint64_t sort_key = std::numeric_limits<uint64_t>::max();
  ClassCounts counts{};
  bool was_trained_on = false;
  bool was_validated_on = false;
};

// The groups that may be held out: those of an earlier holdout, and then the rest in random order.
std::vector<Group> list_candidates(const Dataset& dataset, std::span<const int64_t> group_ids,
                                   const SplitHistory& history, uint64_t seed) {
  std::vector<Group> groups(dataset.size());
  for (int64_t index = 0; index < dataset.size(); ++index) {
    if (group_ids[index] == kUnreadableGroup) continue;
    const Sample& sample = dataset.samples[index];
    Group& group = groups[group_ids[index]];
    // The key is randomized after this loop: a minimum of random keys would favor large groups.
    group.sort_key = std::min(group.sort_key, sample.digest.content_hash);
    group.id = group_ids[index];
    ++group.counts[sample.generated ? 1 : 0];
    group.was_trained_on |= history.get_split(sample) == Split::train;
    group.was_validated_on |= history.get_split(sample) == Split::validation;
  }
  std::erase_if(groups, [](const Group& group) {
    return group.id == kUnreadableGroup || group.was_trained_on;
  });
  for (Group& group : groups) group.sort_key = Random(seed, group.sort_key).generate_u64();
  std::ranges::sort(groups, {}, [](const Group& group) {
    return std::tuple(!group.was_validated_on, group.sort_key, group.id);
  });
  return groups;
}

}  // namespace

std::vector<bool> select_holdout(const Dataset& dataset, std::span<const int64_t> group_ids,
                                 const SplitHistory& history, double fraction, uint64_t seed) {
  ClassCounts totals{};
  for (int64_t index = 0; index < dataset.size(); ++index) {
    if (group_ids[index] != kUnreadableGroup) ++totals[dataset.samples[index].generated ? 1 : 0];
  }
  ClassCounts holdout_counts{};
  std::vector<bool> is_group_selected(dataset.size());
  // At least one image of each class must remain for training.
  const auto is_available = [&](const Group& group) {
    return !is_group_selected[group.id] && holdout_counts[0] + group.counts[0] < totals[0] &&
           holdout_counts[1] + group.counts[1] < totals[1];
  };
  const auto select_group = [&](const Group& group) {
    is_group_selected[group.id] = true;
    for (const int label : {0, 1}) holdout_counts[label] += group.counts[label];
  };
  // The relative distance from the target counts, if `added_counts` more images were held out.
  const auto compute_error = [&](const ClassCounts& added_counts) {
    double error = 0;
    for (const int label : {0, 1}) {
      const double target =
          std::max(1.0, std::round(fraction * static_cast<double>(totals[label])));
      error += std::abs(static_cast<double>(holdout_counts[label] + added_counts[label]) - target) /
               target;
    }
    return error;
  };

  const std::vector<Group> groups = list_candidates(dataset, group_ids, history, seed);
  for (const Group& group : groups) {
    if (is_available(group) && compute_error(group.counts) < compute_error({})) select_group(group);
  }
  // If all groups of a class are too large, selects the one with the smallest error.
  for (const int label : {0, 1}) {
    if (holdout_counts[label] > 0) continue;
    const Group* best = nullptr;
    for (const Group& group : groups) {
      if (group.counts[label] == 0 || !is_available(group)) continue;
      if (best == nullptr || compute_error(group.counts) < compute_error(best->counts))
        best = &group;
    }
    if (best != nullptr) select_group(*best);
  }
  std::vector<bool> is_held_out;
  for (const int64_t id : group_ids)
    is_held_out.push_back(id != kUnreadableGroup && is_group_selected[id]);
  return is_held_out;
}

}  // namespace patchcraft
