#include "patchcraft/report/result_tables.h"

#include <cmath>
#include <format>

#include "base/text.h"

namespace patchcraft::report {

std::string format_percent(double fraction) {
  return std::isnan(fraction) ? "-" : std::format("{:.1f}", 100 * fraction);
}

std::string format_interval(const ResultRow& row, int metric) {
  const auto& [low, high] = row.intervals;
  if (std::isnan(low[metric])) return "";
  constexpr double kTolerance = 1e-9;
  return format_percent(std::floor(1000 * low[metric] + kTolerance) / 1000) + "-" +
         format_percent(std::ceil(1000 * high[metric] - kTolerance) / 1000);
}

std::string format_detector_label(const LeaderboardEntry& entry) {
  return escape_for_terminal(entry.detector) + (entry.is_published ? "*" : "");
}

TextTable format_result_table(const ResultTable& table) {
  TextTable text{
      escape_for_terminal(table.detector) + ", distortion " + escape_for_terminal(table.distortion),
      {{"set", "count", "skipped"}}};
  for (int metric = 0; metric < table.metric_count; ++metric)
    text.rows.front().emplace_back(kMetricNames[metric].heading);
  for (const ResultRow& row : table.rows) {
    text.rows.push_back({escape_for_terminal(row.set),
                         std::to_string(row.real_count + row.generated_count),
                         std::to_string(row.skipped_count)});
    for (int metric = 0; metric < table.metric_count; ++metric)
      text.rows.back().push_back(format_percent(row.metrics[metric]) + "\n" +
                                 format_interval(row, metric));
    if (row.is_summary) ++text.summary_row_count;
  }
  return text;
}

TextTable format_leaderboard(const Leaderboard& leaderboard) {
  Rows rows = {{"set"}};
  for (const std::string& set : leaderboard.sets) rows.push_back({escape_for_terminal(set)});
  for (const std::string& name : leaderboard.summary_names) rows.push_back({name});
  for (const LeaderboardEntry& entry : leaderboard.entries) {
    rows.front().push_back(format_detector_label(entry));
    for (size_t i = 0; i < entry.values.size(); ++i)
      rows[i + 1].push_back(format_percent(entry.values[i]));
  }
  const std::string metric = leaderboard.metric == kAccuracy ? "Accuracy" : "Average precision";
  return {metric + " by detector, distortion " + escape_for_terminal(leaderboard.distortion), rows,
          leaderboard.summary_names.size()};
}

Rows format_settings(const Evaluation& evaluation) {
  const auto format_value = [](const auto& value) { return std::format("{}", value); };
  Rows rows;
  for (const auto& [name, value] : evaluation.settings)
    rows.push_back({name, escape_for_terminal(std::visit(format_value, value))});
  return rows;
}

std::vector<std::string> build_legend(const std::vector<ResultTable>& tables) {
  bool has_intervals = false;
  bool has_mean16 = false;
  bool has_verdicts = false;
  bool has_shared_real_images = false;
  for (const ResultTable& table : tables) {
    has_intervals |= !format_interval(table.rows.back(), kAccuracy).empty();
    has_mean16 |= table.find_row("mean16") != nullptr;
    has_verdicts |= table.metric_count > kFalsePositiveRate;
    for (const ResultRow& row : table.rows) has_shared_real_images |= row.uses_shared_real_images;
  }
  std::vector<std::string> legend = {
      has_intervals ? "Values are in percent, each above its 95 % confidence interval."
                    : "Values are in percent.",
      "real, fake: accuracy per class. TPR@1%: true positive rate at a 1 % false positive rate.",
      "all: every image, with equal weight per class, and per source within a class.",
      "mean: over the sets that define the metric."};
  if (has_mean16) legend.emplace_back("mean16: over the benchmark's sets without SDXL.");
  if (has_verdicts)
    legend.emplace_back("FPR, TPR: false and true positive rate of detect's verdict.");
  if (has_shared_real_images)
    legend.emplace_back("A row without real images is ranked against the shared real images.");
  return legend;
}

}  // namespace patchcraft::report
