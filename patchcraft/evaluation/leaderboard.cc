#include "patchcraft/evaluation/leaderboard.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include "base/text.h"
#include "patchcraft/evaluation/benchmark.h"

namespace patchcraft {
namespace {

using Tables = std::vector<const ResultTable*>;

// The groups are in the order in which the distortions first appear.
std::vector<Tables> group_by_distortion(const std::vector<ResultTable>& tables) {
  std::vector<std::string> names;
  StringInterner intern_name(names);
  std::vector<Tables> groups;
  for (const ResultTable& table : tables) {
    const int32_t group = intern_name(table.distortion);
    groups.resize(names.size());
    groups[group].push_back(&table);
  }
  return groups;
}

void add_published_entries(Leaderboard& leaderboard, const std::vector<bool>& has_both_classes) {
  for (int detector = 0; detector < std::ssize(kPublishedDetectors); ++detector) {
    std::vector<double> values(leaderboard.sets.size(), kUndefined);
    for (size_t i = 0; i < values.size(); ++i) {
      const std::optional<int> set = find_benchmark_set(leaderboard.sets[i]);
      if (!set || !has_both_classes[i]) continue;
      values[i] = get_published_value(leaderboard.metric, detector, *set, leaderboard.distortion);
    }
    if (std::ranges::any_of(values, [](double value) { return !std::isnan(value); }))
      leaderboard.entries.push_back({std::string(kPublishedDetectors[detector]), true, values});
  }
}

// Adds the summary `name`: each entry's mean over the sets that `mask` selects.
void add_mean(Leaderboard& leaderboard, const std::string& name, const std::vector<bool>& mask) {
  leaderboard.summary_names.push_back(name);
  const int64_t count = std::ranges::count(mask, true);
  for (LeaderboardEntry& entry : leaderboard.entries) {
    double sum = 0;
    for (size_t set = 0; set < mask.size(); ++set) sum += mask[set] ? entry.values[set] : 0;
    entry.values.push_back(count > 0 ? sum / count : kUndefined);
  }
}

void add_summaries(Leaderboard& leaderboard, const Tables& tables) {
  auto& [distortion, metric, sets, is_set_shared, summary_names, entries] = leaderboard;
  std::vector<bool> is_in_mean16;
  for (size_t set = 0; set < sets.size(); ++set) {
    is_set_shared.push_back(std::ranges::none_of(
        entries, [set](const LeaderboardEntry& entry) { return std::isnan(entry.values[set]); }));
    is_in_mean16.push_back(find_benchmark_set(sets[set]).value_or(kMean16SetCount) <
                           kMean16SetCount);
  }
  if (tables.size() > 1) {
    summary_names.emplace_back("all");
    for (size_t i = 0; i < entries.size(); ++i)
      entries[i].values.push_back(i < tables.size() ? tables[i]->find_row("all")->metrics[metric]
                                                    : kUndefined);
  }
  if (tables.front()->find_row("mean16") != nullptr &&
      std::ranges::count(is_in_mean16, true) == kMean16SetCount)
    add_mean(leaderboard, "mean16", is_in_mean16);
  const size_t count = std::ranges::count(is_set_shared, true);
  add_mean(leaderboard, count == sets.size() ? "mean" : std::format("mean of {} shared", count),
           is_set_shared);
}

Leaderboard build_leaderboard(const Tables& tables, Metric metric) {
  Leaderboard leaderboard{tables.front()->distortion, metric};
  StringInterner intern_set(leaderboard.sets);
  std::vector<bool> has_both_classes;
  for (const ResultTable* table : tables) {
    LeaderboardEntry& entry = leaderboard.entries.emplace_back(table->detector, false);
    for (const ResultRow& row : table->rows) {
      if (row.is_summary) continue;
      const int32_t set = intern_set(row.set);
      entry.values.resize(leaderboard.sets.size(), kUndefined);
      entry.values[set] = row.metrics[metric];
      has_both_classes.resize(leaderboard.sets.size(), true);
      if (!row.has_both_classes()) has_both_classes[set] = false;
    }
  }
  for (LeaderboardEntry& entry : leaderboard.entries)
    entry.values.resize(leaderboard.sets.size(), kUndefined);
  add_published_entries(leaderboard, has_both_classes);
  add_summaries(leaderboard, tables);
  return leaderboard;
}

}  // namespace

std::vector<Leaderboard> build_leaderboards(const std::vector<ResultTable>& tables) {
  std::vector<Leaderboard> leaderboards;
  for (const Tables& group : group_by_distortion(tables)) {
    for (const Metric metric : {kAccuracy, kAveragePrecision})
      leaderboards.push_back(build_leaderboard(group, metric));
  }
  return leaderboards;
}

std::vector<std::string> find_count_mismatches(const std::vector<ResultTable>& tables) {
  const auto count_images = [](const ResultTable& table) {
    std::map<std::string, std::pair<int64_t, int64_t>> counts_by_set;
    for (const ResultRow& row : table.rows)
      counts_by_set[row.set] = {row.real_count, row.generated_count};
    return counts_by_set;
  };
  std::vector<std::string> warnings;
  for (const Tables& group : group_by_distortion(tables)) {
    for (const ResultTable* table : group) {
      if (count_images(*table) == count_images(*group.front())) continue;
      warnings.push_back(std::format(
          "{} and {} did not score the same images (distortion {}): their sets or counts differ",
          escape_for_terminal(group.front()->detector), escape_for_terminal(table->detector),
          escape_for_terminal(table->distortion)));
    }
  }
  return warnings;
}

}  // namespace patchcraft
