// Finds the score column of a CSV file, and checks its values against the unit that its name
// implies.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/csv.h"
#include "data/dataset/dataset.h"
#include "patchcraft/evaluation/metrics.h"

namespace patchcraft {

// The values of --logit-column and --probability-column.
struct ScoreColumnNames {
  std::string logit = {};
  std::string probability = {};
};

struct ScoreColumn {
  ColumnIndex index;
  std::string name;
  std::string unit = {};         // "logit", "probability", or empty to infer it from the values.
  bool is_user_defined = false;  // Selected with --logit-column or --probability-column.
};

struct ScoreScale {
  std::string unit;
  bool is_binary;  // The scores have only two values, so they do not rank images.

  double get_threshold() const { return unit == "logit" ? 0 : 0.5; }
};

// All names that a score column may have.
ColumnNames list_score_names(const ScoreColumnNames& names);

// Selects the column in `names`, or else a column with a conventional name such as "logit", or else
// the only unrecognized column.
ScoreColumn find_score_column(const CsvReader& csv, const ScoreColumnNames& names,
                              const DatasetOptions& options);

// Returns a finite score, or kUndefined for a missing value. Throws for other text.
double parse_score(std::string_view cell, const ScoreColumn& column);

// Throws if `scores` cannot be in the column's unit, and appends warnings to `notes`. Scores that
// this program wrote (`is_own_output`) are logits whatever their values.
ScoreScale check_scores(const ScoreColumn& column, std::span<const LabelledScore> scores,
                        bool is_own_output, std::vector<std::string>& notes);

}  // namespace patchcraft
