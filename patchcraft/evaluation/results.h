// Computes the result tables of an evaluation from scores.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "patchcraft/evaluation/scores.h"

namespace patchcraft {

struct ResultRow {
  std::string set;  // Or a summary: a generator inside a set, "all", "mean16" or "mean".
  bool is_summary = false;
  int64_t real_count = 0;  // Images that were scored.
  int64_t generated_count = 0;
  int64_t skipped_count = 0;
  Metrics metrics = {};
  Intervals intervals = {};

  // The row has no real images, so its ranking metrics (AP, AUC, TPR at a fixed FPR) use the real
  // images of other rows.
  bool uses_shared_real_images = false;

  bool has_both_classes() const { return real_count > 0 && generated_count > 0; }
};

// One detector under one distortion. The rows are the benchmark's sets in the paper's order, the
// other sets by name, and then the summaries, which end with "mean".
struct ResultTable {
  std::string detector;
  std::string distortion;
  std::vector<ResultRow> rows = {};
  int metric_count = kMetricCount;  // Without a calibrated model, FPR and TPR are excluded.

  const ResultRow* find_row(const std::string& set) const;
};

struct Evaluation {
  std::vector<Scores> detectors = {};
  std::vector<ResultTable> tables = {};
  std::vector<std::string> notes = {};
  std::vector<std::pair<std::string, std::variant<std::string, uint64_t>>> settings = {};
};

// One table per distortion.
std::vector<ResultTable> build_result_tables(const Scores& scores, int resample_count,
                                             uint64_t seed);

// A note for each detector that has two or more of the benchmark's sets, but lacks a set or a
// class.
std::vector<std::string> describe_benchmark_gaps(const std::vector<ResultTable>& tables);

}  // namespace patchcraft
