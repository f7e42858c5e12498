#include "patchcraft/evaluation/score_files.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <ranges>
#include <stdexcept>

#include "base/text.h"
#include "data/dataset/image_list.h"
#include "data/dataset/path_index.h"
#include "patchcraft/evaluation/score_columns.h"
#include "patchcraft/evaluation/test_sets.h"

namespace patchcraft {
namespace {

// Each distortion's table costs time proportional to the number of sets and sources.
constexpr size_t kMaxDistortions = 1000;

// One CSV row. Sample::row_index is its index in ScoreReader::rows_.
struct ScoreRow {
  double value;
  int32_t distortion_index;
  int32_t file_index;
  int64_t line_number;
};

bool has_columns(const CsvReader& csv, std::initializer_list<std::string_view> names) {
  return std::ranges::all_of(names, [&](std::string_view name) {
    return std::ranges::contains(csv.get_header(), name, to_lower_case);
  });
}

// Concatenates the files of one detector.
class ScoreReader {
 public:
  ScoreReader(const std::string& detector, const ScoreFileOptions& options)
      : options_(options), scores_{detector, {"/"}} {  // Root "/" gives no set name.
    if (options.ground_truth != nullptr) ground_truth_index_.emplace(*options.ground_truth);
  }

  void read_file(const std::string& path) {
    const std::string text = read_csv_file(path);
    const CsvReader csv =
        open_image_list(text, options_.dataset, list_score_names(options_.columns));
    const ScoreColumn column = find_score_column(csv, options_.columns, options_.dataset);
    const bool is_from_eval = has_columns(csv, {"path", "label", "distortion", "logit", "error"});
    const bool is_from_detect = has_columns(csv, {"path", "verdict", "logit", "spread"});
    const size_t first_row = rows_.size();
    Dataset data = has_columns(csv, {"image path", "prediction"})
                       ? read_sidbench_rows(csv, column)
                       : read_rows(csv, column, {.trusts_labels = is_from_eval});
    if (data.samples.empty()) throw std::runtime_error("the file has no scores");
    if (is_from_detect && has_columns(csv, {"region_x"}))
      data.notes.emplace_back(
          "the logits follow the paper's protocol only if detect ran with --policy benchmark");

    std::vector<LabelledScore> values;
    for (const Sample& sample : data.samples) {
      const double value = rows_[first_row + sample.row_index].value;
      if (!std::isnan(value)) values.push_back({value, sample.generated});
    }
    const ScoreScale scale =
        check_scores(column, values, is_from_eval || is_from_detect, data.notes);
    if (file_count_ > 0 && scale.unit != scores_.unit)
      throw std::runtime_error(
          "logits and probabilities cannot be combined under one detector name");
    scores_.unit = scale.unit;
    scores_.properties.threshold = scale.get_threshold();
    scores_.properties.is_binary |= scale.is_binary;

    scores_.data.notes.append_range(data.notes);
    std::vector<int32_t> source_indices;
    std::vector<int32_t> set_indices;
    for (const std::string& source : data.sources) source_indices.push_back(intern_source_(source));
    for (const std::string& set : data.sets) set_indices.push_back(intern_set_(set));
    for (Sample& sample : data.samples) {
      sample.source = source_indices[sample.source];
      sample.set = set_indices[sample.set];
      sample.row_index += static_cast<int32_t>(first_row);
      // The run that wrote the file has selected its images already.
      if (is_from_eval && options_.split == "auto") sample.split = Split::unmarked;
    }
    scores_.data.samples.append_range(data.samples | std::views::as_rvalue);
    ++file_count_;
  }

  Scores build_scores() {
    Dataset& data = scores_.data;
    const bool has_splits = std::ranges::any_of(
        data.samples, [](const Sample& sample) { return sample.split != Split::unmarked; });
    remove_duplicate_rows();
    if (has_splits) keep_split(data, options_.split == "holdout" ? "auto" : options_.split);
    assign_set_names(data);
    data.root.clear();
    for (std::string& note : data.notes) note = escape_for_terminal(scores_.detector) + ": " + note;

    for (const std::string& distortion : distortions_) scores_.distortions.push_back({distortion});
    for (const auto& [index, sample] : std::views::enumerate(data.samples)) {
      const ScoreRow& row = rows_[sample.row_index];
      scores_.distortions[row.distortion_index].scores.push_back({index, row.value});
    }
    std::erase_if(scores_.distortions,
                  [](const auto& distortion) { return distortion.scores.empty(); });
    return std::move(scores_);
  }

 private:
  Dataset read_rows(CsvReader csv, const ScoreColumn& column, ListFormat format) {
    const ColumnIndex distortion_column = csv.find_column({"distortion"});
    format.on_row = [&](ListRow& row) {
      const std::string_view distortion = csv.get_cell(distortion_column);
      rows_.push_back({parse_score(csv.get_cell(column.index), column),
                       intern_distortion_(is_missing_value(distortion) ? "none" : distortion),
                       file_count_, csv.get_line_number()});
      if (distortions_.size() > kMaxDistortions)
        throw std::runtime_error(std::format("the file has over {} distortions", kMaxDistortions));
      if (ground_truth_index_) apply_ground_truth(row);
    };
    return read_image_list(csv, "", options_.dataset, format);
  }

  // SIDBench, a benchmark tool, writes the predicted class (Prediction > 0.5) in the column Label.
  // Label is used as the ground truth only if neither the paths nor --data give one, and Label
  // differs from the predicted class in some row.
  Dataset read_sidbench_rows(const CsvReader& csv, const ScoreColumn& column) {
    if (!options_.dataset.label_column.empty()) return read_rows(csv, column, {});
    const size_t first_row = rows_.size();
    try {
      return read_rows(csv, column, {.reads_labels = false});
    } catch (const std::runtime_error&) {
      rows_.resize(first_row);  // An error unrelated to labels is thrown again below.
    }
    const Dataset data = read_rows(csv, column, {.trusts_labels = true});
    const auto is_label_predicted_class = [&](const Sample& sample) {
      const double value = rows_[first_row + sample.row_index].value;
      return std::isnan(value) || sample.generated == (value > 0.5);
    };
    if (std::ranges::all_of(data.samples, is_label_predicted_class)) {
      throw std::runtime_error(
          "column Label is the detector's own prediction, as SIDBench writes it, and not all paths "
          "have directories such as 0_real and 1_fake. Pass the ground truth as --data, or pass "
          "--label-column Label if that is the ground truth");
    }
    rows_.resize(first_row);
    return read_rows(csv, column, {});  // Label must now agree with the directories.
  }

  // Completes `row` from the same image in --data.
  void apply_ground_truth(ListRow& row) const {
    const std::optional<int64_t> index = ground_truth_index_->find_sample(row.path);
    if (!index) return;
    const Dataset& ground_truth = *options_.ground_truth;
    const Sample& sample = ground_truth.samples[*index];
    if (row.generated == !sample.generated) {
      throw std::runtime_error(std::format("{} is labelled {}, which contradicts --data",
                                           escape_for_terminal(row.path),
                                           get_class_name(*row.generated)));
    }
    row.generated = sample.generated;
    row.is_label_confirmed = true;
    if (row.split == Split::unmarked) row.split = sample.split;
    if (row.source.empty()) row.source = ground_truth.sources[sample.source];
    if (row.set.empty()) row.set = ground_truth.sets[sample.set];
  }

  // Counts an image once per distortion. Equal paths with different labels or scores are different
  // images if they are in different files, and a contradiction within one file.
  void remove_duplicate_rows() {
    Dataset& data = scores_.data;
    std::vector<std::pair<uint64_t, int64_t>> order;  // (hash of path and distortion, sample index)
    for (const auto& [index, sample] : std::views::enumerate(data.samples)) {
      const int32_t distortion_index = rows_[sample.row_index].distortion_index;
      order.emplace_back(XXH64(sample.path.data(), sample.path.size(), distortion_index), index);
    }
    const auto get_group = [&](int64_t index) {
      const Sample& sample = data.samples[index];
      return std::tuple(sample.set, sample.source, sample.split);
    };
    std::ranges::sort(order, [&](const auto& a, const auto& b) {
      if (a.first != b.first) return a.first < b.first;
      return std::pair(get_group(a.second), a.second) < std::pair(get_group(b.second), b.second);
    });
    std::vector<bool> is_removed(rows_.size());
    for (const auto& [earlier, later] : order | std::views::pairwise) {
      if (earlier.first != later.first) continue;
      const Sample& first = data.samples[earlier.second];
      Sample& second = data.samples[later.second];
      const ScoreRow& first_row = rows_[first.row_index];
      ScoreRow& second_row = rows_[second.row_index];
      const bool has_same_label = first.generated == second.generated;
      if (get_group(earlier.second) != get_group(later.second)) {
        second.is_duplicate = has_same_label && first.set != second.set &&
                              first.split == second.split && first_row.value == second_row.value;
      } else if (has_same_label && !std::islessgreater(first_row.value, second_row.value)) {
        second_row.value = std::fmax(first_row.value, second_row.value);  // One may be missing.
        second.is_duplicate = first.is_duplicate;
        is_removed[first.row_index] = true;
      } else if (first_row.file_index == second_row.file_index) {
        throw std::runtime_error(std::format(
            "lines {} and {} give {} different {}; if they are different images, add a column "
            "named set",
            first_row.line_number, second_row.line_number, escape_for_terminal(first.path),
            has_same_label ? "scores" : "labels"));
      }
    }
    const size_t removed_count = std::erase_if(
        data.samples, [&](const Sample& sample) -> bool { return is_removed[sample.row_index]; });
    if (removed_count > 0)
      data.notes.push_back(std::format("left out {} duplicate rows", removed_count));
  }

  const ScoreFileOptions& options_;
  Scores scores_;
  std::optional<PathIndex> ground_truth_index_;
  std::vector<ScoreRow> rows_;
  std::vector<std::string> distortions_;
  StringInterner intern_source_{scores_.data.sources};
  StringInterner intern_set_{scores_.data.sets};
  StringInterner intern_distortion_{distortions_};
  int32_t file_count_ = 0;
};

}  // namespace

std::string format_score_row(const Dataset& data, int64_t sample_index,
                             const std::string& distortion, double logit,
                             const std::string& error) {
  const Sample& image = data.samples[sample_index];
  const std::string& source = data.sources[image.source];
  return std::format("{},{:d},{},{},{},{},{}\n", escape_csv_path(data.get_path(sample_index)),
                     image.generated, escape_csv_cell(data.sets[image.set]),
                     escape_csv_cell(source.empty() ? "." : source), distortion,
                     std::isnan(logit) ? "" : std::format("{}", logit), escape_csv_cell(error));
}

Scores read_scores(const std::string& detector, const std::vector<std::string>& paths,
                   const ScoreFileOptions& options) {
  ScoreReader reader(detector, options);
  std::string current_path;
  try {
    for (const std::string& path : paths) reader.read_file(current_path = path);
    current_path = join(paths, ", ");
    return reader.build_scores();
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::format("cannot use {}: {}", escape_for_terminal(current_path), error.what()));
  }
}

}  // namespace patchcraft
