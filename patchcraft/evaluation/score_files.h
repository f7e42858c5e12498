// Reads and writes CSV files of scores.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "patchcraft/evaluation/score_columns.h"
#include "patchcraft/evaluation/scores.h"

namespace patchcraft {

inline constexpr std::string_view kScoresHeader = "path,label,set,source,distortion,logit,error\n";

// Ends with a newline. An undefined logit is an empty cell.
std::string format_score_row(const Dataset& data, int64_t sample_index,
                             const std::string& distortion, double logit, const std::string& error);

struct ScoreFileOptions {
  DatasetOptions dataset = {};
  ScoreColumnNames columns = {};
  std::string split = "auto";  // See keep_split(). Ignored if no row has a split.

  // If not null, it supplies the label, split, set and source of each row whose path it contains.
  const Dataset* ground_truth = nullptr;
};

// Concatenates one detector's files: from `eval --scores`, from `detect --format csv` or from
// another program. Opens no image. Throws std::runtime_error with the file, the line and the cause.
Scores read_scores(const std::string& detector, const std::vector<std::string>& paths,
                   const ScoreFileOptions& options = {});

}  // namespace patchcraft
