#include "patchcraft/evaluation/score_columns.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>
#include <ranges>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/image_list.h"

namespace patchcraft {
namespace {

const ColumnNames kLogitNames = {"logit", "logits"};
const ColumnNames kProbabilityNames = {"probability", "prob",      "fake_probability",
                                       "prob_fake",   "fake_prob", "p_fake",
                                       "proba",       "y_prob",    "y_proba"};
// Predictions are last, because they may be binary.
const ColumnNames kUnitlessNames = {"score", "y_score", "prediction", "pred", "y_pred"};

// With fewer scores, a suspicious range or order may occur by chance.
constexpr size_t kMinConclusiveScoreCount = 10;

}  // namespace

ColumnNames list_score_names(const ScoreColumnNames& names) {
  ColumnNames all_names = kLogitNames;
  all_names.append_range(kProbabilityNames);
  all_names.append_range(kUnitlessNames);
  for (const std::string& name : {names.logit, names.probability}) {
    if (!name.empty()) all_names.push_back(name);
  }
  return all_names;
}

ScoreColumn find_score_column(const CsvReader& csv, const ScoreColumnNames& names,
                              const DatasetOptions& options) {
  const auto make_column = [&](ColumnIndex index, const char* unit, bool is_user_defined = false) {
    return ScoreColumn{index, csv.get_header()[*index], unit, is_user_defined};
  };
  if (const auto index = find_named_column(csv, options, "--logit-column", names.logit, {}))
    return make_column(index, "logit", true);
  if (const auto index =
          find_named_column(csv, options, "--probability-column", names.probability, {}))
    return make_column(index, "probability", true);
  if (const auto index = csv.find_column(kLogitNames)) return make_column(index, "logit");
  if (const auto index = csv.find_column(kProbabilityNames))
    return make_column(index, "probability");
  if (const auto index = csv.find_column(kUnitlessNames)) return make_column(index, "");
  std::vector<size_t> candidates = list_unrecognized_columns(csv, options);
  // pandas and R write the row index in a column without a name.
  const ColumnIndex other_columns[] = {csv.find_column({"distortion"}), csv.find_column({"error"}),
                                       csv.find_column({"id", "index", "Unnamed: 0"})};
  std::erase_if(candidates, [&](size_t index) {
    return csv.get_header()[index].empty() || std::ranges::contains(other_columns, index);
  });
  if (candidates.size() == 1) {
    const ScoreColumn column = make_column(candidates.front(), "");
    if (!to_lower_case(column.name).contains("real")) return column;
    throw std::runtime_error(std::format(
        "by its name, column {:?} is higher for real images; invert and rename it, or if it is "
        "higher for generated images, select it with --logit-column or --probability-column",
        column.name));
  }
  throw std::runtime_error(std::format(
      "the file needs a column named logit or probability; select one of its columns ({}) with "
      "--logit-column or --probability-column",
      format_header(csv)));
}

double parse_score(std::string_view cell, const ScoreColumn& column) {
  if (is_missing_value(cell)) return kUndefined;
  std::string normalized(cell);
  std::ranges::replace(normalized, ',', '.');  // A decimal comma.
  if (normalized.starts_with("\u2212")) normalized.replace(0, 3, "-");
  std::string_view text = normalized;
  const bool is_percentage = text.ends_with('%') && column.unit != "logit";
  if (is_percentage) text = trim_whitespace(text.substr(0, text.size() - 1));
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || std::isnan(value)) {
    throw std::runtime_error(
        std::format("the score {:?} in column {:?} is not a number", cell, column.name));
  }
  if (is_percentage) value /= 100;
  if (column.unit == "probability" && (value < 0 || value > 1)) {
    throw std::runtime_error(
        std::format("{:?} is not a probability from 0 to 1; for logits, pass --logit-column {:?}",
                    cell, column.name));
  }
  // Clamps infinity and the 1.8e308 of NumPy's nan_to_num, so that score differences are finite.
  return std::clamp(value, -1e100, 1e100);
}

ScoreScale check_scores(const ScoreColumn& column, std::span<const LabelledScore> scores,
                        bool is_own_output, std::vector<std::string>& notes) {
  if (scores.empty())
    throw std::runtime_error(std::format("the file has no scores in column {:?}", column.name));
  if (is_own_output && column.unit == "logit") return {column.unit, false};
  const auto values = scores | std::views::transform(&LabelledScore::score);
  const auto [min_value, max_value] = std::ranges::minmax(values);
  const bool is_in_unit_range = min_value >= 0 && max_value <= 1;
  const bool is_conclusive = scores.size() >= kMinConclusiveScoreCount;
  const auto add_note = [&](std::string_view text) {
    notes.push_back(std::format("the scores in column {:?} {}", column.name, text));
  };

  ScoreScale scale{column.unit, false};
  if (column.unit.empty()) {
    if (!is_in_unit_range && (min_value >= 0 || max_value <= 0)) {
      throw std::runtime_error(std::format(
          "the scores in column {0:?} range from {1:g} to {2:g}, so their threshold is unknown; "
          "scale them to probabilities, or pass --logit-column {0:?}",
          column.name, min_value, max_value));
    }
    scale.unit = is_in_unit_range ? "probability" : "logit";
    if (to_lower_case(column.name) != "prediction" || !is_in_unit_range)
      add_note(is_in_unit_range ? "are read as probabilities" : "are read as logits");
  } else if (column.unit == "logit" && !column.is_user_defined && is_in_unit_range &&
             min_value < max_value) {
    add_note(
        std::format("are all from 0 to 1, as probabilities are; pass --probability-column "
                    "{0:?}, or --logit-column {0:?} if they are logits",
                    column.name));
    if (is_conclusive) throw std::runtime_error(notes.back());
  }

  const auto is_extreme = [&](double value) { return value == min_value || value == max_value; };
  scale.is_binary = (is_conclusive || (min_value == 0 && max_value == 1)) &&
                    min_value < max_value && std::ranges::all_of(values, is_extreme);
  if (scale.is_binary)
    add_note("are binary predictions, so AP, AUC and TPR at a fixed FPR are omitted");

  const int64_t generated_count = std::ranges::count(scores, true, &LabelledScore::generated);
  if (std::min<size_t>(generated_count, scores.size() - generated_count) < kMinConclusiveScoreCount)
    return scale;
  const double threshold = scale.get_threshold();
  if (min_value >= threshold || max_value <= threshold) {
    add_note(std::format(
        "range from {:g} to {:g}, all on one side of the threshold {:g}; they may be {}", min_value,
        max_value, threshold,
        scale.unit == "logit" ? "percentages, distances or log-probabilities"
                              : "confidences in the predicted class"));
  }
  // The class means are compared first, because the AUC needs a sort.
  double sums[2] = {};
  for (const LabelledScore& image : scores) sums[image.generated ? 1 : 0] += image.score;
  if (sums[1] / generated_count < sums[0] / (std::ssize(scores) - generated_count) &&
      RankedScores(scores, {}).compute_metrics()[kAuc] < 0.3)
    add_note("are higher for real images than for generated ones; they may be inverted");
  return scale;
}

}  // namespace patchcraft
