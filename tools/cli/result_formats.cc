#include "tools/cli/result_formats.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "patchcraft/report/result_tables.h"

namespace patchcraft::tools {
namespace {

using Json = nlohmann::ordered_json;

// A row's confidence intervals go on a second line.
std::string format_text_table(const report::TextTable& table) {
  report::Rows lines;
  for (const std::vector<std::string>& row : table.rows) {
    std::vector<std::string>& values = lines.emplace_back();
    std::vector<std::string> intervals;
    for (const std::string& cell : row) {
      const size_t newline = cell.find('\n');
      values.push_back(cell.substr(0, newline));
      intervals.push_back(newline == cell.npos ? "" : cell.substr(newline + 1));
    }
    if (!join(intervals, "").empty()) lines.push_back(intervals);
  }
  return table.title + "\n" + format_table(lines) + "\n";
}

// The fields of CSV and JSON, in order. JSON writes kUndefined (NaN) as null.
Json make_result_fields(const ResultTable& table, const ResultRow& row, int metric_count) {
  Json fields = {{"set", row.set},
                 {"distortion", table.distortion},
                 {"count", row.real_count + row.generated_count},
                 {"skipped", row.skipped_count}};
  for (int metric = 0; metric < metric_count; ++metric)
    fields[std::string(kMetricNames[metric].key)] = row.metrics[metric];
  for (int metric = 0; metric < metric_count; ++metric) {
    fields[std::format("{}_low", kMetricNames[metric].key)] = row.intervals.low[metric];
    fields[std::format("{}_high", kMetricNames[metric].key)] = row.intervals.high[metric];
  }
  fields["real_count"] = row.real_count;
  fields["fake_count"] = row.generated_count;
  fields["detector"] = table.detector;
  return fields;
}

Json make_result_records(const Evaluation& evaluation) {
  int metric_count = 0;
  for (const ResultTable& table : evaluation.tables)
    metric_count = std::max(metric_count, table.metric_count);
  Json rows = Json::array();
  for (const ResultTable& table : evaluation.tables) {
    for (const ResultRow& row : table.rows)
      rows.push_back(make_result_fields(table, row, metric_count));
  }
  return rows;
}

Json make_published_records(const Evaluation& evaluation) {
  Json rows = Json::array();
  for (const Leaderboard& leaderboard : build_leaderboards(evaluation.tables)) {
    for (const LeaderboardEntry& entry : leaderboard.entries) {
      for (size_t set_index = 0; entry.is_published && set_index < leaderboard.sets.size();
           ++set_index) {
        if (std::isnan(entry.values[set_index])) continue;
        rows.push_back({{"detector", entry.detector},
                        {"set", leaderboard.sets[set_index]},
                        {"distortion", leaderboard.distortion},
                        {"metric", kMetricNames[leaderboard.metric].key},
                        {"value", std::round(1e4 * entry.values[set_index]) / 1e4}});
      }
    }
  }
  return rows;
}

Json make_settings_fields(const Evaluation& evaluation) {
  Json settings = Json::object();
  for (const auto& [name, value] : evaluation.settings)
    settings[name] = std::visit([](const auto& alternative) { return Json(alternative); }, value);
  return settings;
}

std::string format_results_table(const Evaluation& evaluation) {
  std::string text;
  for (const ResultTable& table : evaluation.tables)
    text += format_text_table(report::format_result_table(table));
  const std::vector<Leaderboard> leaderboards = build_leaderboards(evaluation.tables);
  for (const Leaderboard& leaderboard : leaderboards) {
    if (leaderboard.entries.size() > 1)
      text += format_text_table(report::format_leaderboard(leaderboard));
  }
  std::vector<std::string> legend = report::build_legend(evaluation.tables);
  if (std::ranges::any_of(leaderboards, &Leaderboard::has_published))
    legend.emplace_back(report::kPublishedNote);
  std::vector<std::string> settings;
  for (const auto& setting : report::format_settings(evaluation))
    settings.push_back(join(setting, " "));
  return std::format("{}{}\nSettings: {}\n", text, join(legend, "\n"), join(settings, ", "));
}

std::string format_results_csv(const Evaluation& evaluation) {
  std::string text;
  for (Json& row : make_result_records(evaluation)) {
    row.update(make_settings_fields(evaluation));
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : row.items()) {
      names.push_back(name);
      const std::string cell =
          value.is_string() ? escape_csv_cell(value.get<std::string>()) : value.dump();
      cells.push_back(value.is_number() && cell == "null" ? "" : cell);
    }
    if (text.empty()) text = std::format("{}\n", join(names, ","));
    text += std::format("{}\n", join(cells, ","));
  }
  return text;
}

}  // namespace

std::string format_results(const Evaluation& evaluation, const std::string& format) {
  if (format == "table") return format_results_table(evaluation);
  if (format == "csv") return format_results_csv(evaluation);
  const Json document = {{"results", make_result_records(evaluation)},
                         {"published", make_published_records(evaluation)},
                         {"settings", make_settings_fields(evaluation)},
                         {"notes", evaluation.notes}};
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace patchcraft::tools
