// The results of an evaluation as text cells, for the terminal and for the HTML report.
#pragma once

#include <string>
#include <vector>

#include "patchcraft/evaluation/leaderboard.h"
#include "patchcraft/report/page.h"

namespace patchcraft::report {

struct TextTable {
  std::string title;
  Rows rows;  // The header first. A cell's second line, if any, is its confidence interval.
  size_t summary_row_count = 0;  // Summary rows, such as the mean, come last.
};

// "89.3", or "-" for NaN.
std::string format_percent(double fraction);

// "88.1-90.4", rounded outwards, or "" if the interval is undefined.
std::string format_interval(const ResultRow& row, int metric);

// The detector's name, with "*" if its results are from the paper (see kPublishedNote).
std::string format_detector_label(const LeaderboardEntry& entry);

TextTable format_result_table(const ResultTable& table);
TextTable format_leaderboard(const Leaderboard& leaderboard);

// One (name, value) row per setting.
Rows format_settings(const Evaluation& evaluation);

// The meaning of the columns and summary rows of `tables`, one sentence each.
std::vector<std::string> build_legend(const std::vector<ResultTable>& tables);

inline constexpr const char* kPublishedNote =
    "* Published results for the paper's full test sets (arXiv 2311.12397), not measured here.";

}  // namespace patchcraft::report
