#include <algorithm>
#include <filesystem>
#include <format>
#include <optional>
#include <stdexcept>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "data/image/small_images.h"
#include "engine/distributed/process_group.h"
#include "kernels/simd/instruction_sets.h"
#include "patchcraft/evaluation/leaderboard.h"
#include "patchcraft/evaluation/score_files.h"
#include "patchcraft/evaluation/test_sets.h"
#include "patchcraft/report/evaluation_report.h"
#include "tools/cli/common_options.h"
#include "tools/cli/labelled_scoring.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"
#include "tools/cli/result_formats.h"

namespace patchcraft::tools {
namespace {

namespace fs = std::filesystem;

struct EvalOptions : ScoringOptions {
  std::string format = "table";
  std::string scores_path;
  std::string report_path;
  std::vector<std::string> from_values;  // The values of --from: NAME=FILE.
  ScoreColumnNames score_columns;
  int resample_count = 1000;

  // Views averaged for the logit. The verdict, and so FPR and TPR, uses detector.views instead.
  int view_count = 1;
};

struct ScoreFiles {
  std::string detector;
  std::vector<std::string> paths;
};

// Groups the files by detector name. A value without NAME= uses its path as the name.
std::vector<ScoreFiles> parse_from_option(const std::vector<std::string>& values) {
  std::vector<std::string> names;
  StringInterner intern_name(names);
  std::vector<ScoreFiles> detectors;
  for (const std::string& value : values) {
    std::error_code ignored;
    const size_t separator_index = fs::exists(value, ignored) ? value.npos : value.find('=');
    const std::string name = value.substr(0, separator_index);
    const std::string path =
        separator_index == value.npos ? value : value.substr(separator_index + 1);
    if (name.empty() || path.empty())
      throw std::invalid_argument(std::format("--from: expected NAME=FILE, got {:?}", value));
    if (path.ends_with(".partial")) {
      throw std::invalid_argument(
          std::format("--from: {} is from an unfinished run; rename it to use its rows",
                      escape_for_terminal(path)));
    }
    const size_t index = intern_name(name);
    if (index == detectors.size()) detectors.push_back({name, {}});
    detectors[index].paths.push_back(path);
  }
  return detectors;
}

OutputPaths declare_outputs(const EvalOptions& options,
                            const std::vector<ScoreFiles>& score_files) {
  std::vector<std::string> input_paths = {options.data_path, options.model_path};
  for (const ScoreFiles& files : score_files) input_paths.append_range(files.paths);
  OutputPaths outputs(std::move(input_paths), options.force);
  outputs.add(options.scores_path, OutputKind::scores);
  outputs.add(options.report_path, OutputKind::evaluation);
  return outputs;
}

void add_notes(const std::vector<std::string>& notes, Evaluation& evaluation) {
  print_notes(notes);
  evaluation.notes.append_range(notes);
}

void read_score_files(const EvalOptions& options, const std::vector<ScoreFiles>& score_files,
                      const OutputPaths& outputs, Evaluation& evaluation) {
  std::optional<Dataset> ground_truth;
  if (!options.data_path.empty())
    assign_set_names(ground_truth.emplace(find_dataset(options.data_path, options.dataset)));
  const ScoreFileOptions file_options{options.dataset, options.score_columns, options.split,
                                      ground_truth ? &*ground_truth : nullptr};
  for (const ScoreFiles& files : score_files) {
    evaluation.detectors.push_back(read_scores(files.detector, files.paths, file_options));
    outputs.check_inputs(evaluation.detectors.back().data);
    add_notes(evaluation.detectors.back().data.notes, evaluation);
  }
}

void record_model_settings(const EvalOptions& options, const Model& model, Evaluation& evaluation) {
  const Backend& backend = options.detector.backend;
  evaluation.settings = {
      {"model", model.compute_hash()},
      {"model_file", options.model_path.empty() ? "built-in" : options.model_path},
      {"data", options.data_path},
      {"split", options.split},
      {"distort", options.distortions},
      {"views", static_cast<uint64_t>(options.view_count)},
      {"max_pixels", static_cast<uint64_t>(options.detector.max_pixels)},
      {"device", backend.device == Device::cuda ? "cuda" : "cpu"},
      {"kernels", backend.kernels == Kernels::tuned ? "tuned" : "reference"},
      {"precision", backend.precision == Precision::bf16 ? "bf16" : "f32"},
      {"instruction_set", kernels::simd::get_current_instruction_set()}};
}

ScoringJob make_scoring_job(const EvalOptions& options) {
  ScoringJob job{parse_distortions(options.distortions), options.detector, Policy::benchmark,
                 options.thread_count};
  job.options.views = options.view_count;
  job.verdict_view_count = options.detector.views;
  return job;
}

// Prepends the model's scores to evaluation.detectors. Returns the number of skipped files.
int64_t score_with_model(const EvalOptions& options, const OutputPaths& outputs,
                         Evaluation& evaluation) {
  const ScoringJob job = make_scoring_job(options);
  const Model model = load_model_or_default(options.model_path);
  record_model_settings(options, model, evaluation);
  Dataset data = find_labelled_data(options, model);
  outputs.check_inputs(data);
  assign_set_names(data);
  add_notes(data.notes, evaluation);

  int64_t small_image_count = 0;
  std::vector<int64_t> damaged_indices;
  std::optional<OutputFile> scores_file;
  if (!options.scores_path.empty())
    scores_file.emplace(options.scores_path, OutputFile::Mode::streamed).append(kScoresHeader);
  ScoringSummary summary = score_with_progress(
      model, data, job, [&](int64_t sample_index, const std::vector<ImageResult>& results) {
        if (results.front().is_too_small) ++small_image_count;
        if (results.front().is_damaged) damaged_indices.push_back(sample_index);
        if (!scores_file) return;
        std::string rows;
        for (size_t i = 0; i < results.size(); ++i) {
          rows += format_score_row(data, sample_index, job.distortions[i].name(), results[i].logit,
                                   results[i].error);
        }
        scores_file->append(rows);
      });
  if (scores_file) scores_file->commit();
  if (const std::string warning = format_small_image_warning(small_image_count, data.size());
      !warning.empty())
    add_notes({warning}, evaluation);
  if (!damaged_indices.empty()) {
    add_notes(
        {std::format(
            "scored {} damaged or possibly damaged files, such as {}; run detect for details",
            damaged_indices.size(), escape_for_terminal(data.get_path(damaged_indices.front())))},
        evaluation);
  }
  summary.scores.detector =
      options.model_path.empty() ? "built-in" : fs::path(options.model_path).filename();
  const auto has_same_name = [&](const Scores& other) {
    return other.detector == summary.scores.detector;
  };
  while (std::ranges::any_of(evaluation.detectors, has_same_name))
    summary.scores.detector += " (this run)";
  evaluation.detectors.insert(evaluation.detectors.begin(), std::move(summary.scores));
  return summary.failed_file_count;
}

int run_eval(const EvalOptions& options) {
  if (options.data_path.empty() && options.from_values.empty())
    throw std::invalid_argument("eval needs --data, or --from, or both");
  if (!distributed::is_root_rank())
    return options.data_path.empty() ? kSuccess
                                     : run_scoring_worker(options, make_scoring_job(options));
  const std::vector<ScoreFiles> score_files = parse_from_option(options.from_values);
  const OutputPaths outputs = declare_outputs(options, score_files);

  // The score files are read first, so that an invalid one fails before the model runs.
  Evaluation evaluation;
  if (!score_files.empty()) read_score_files(options, score_files, outputs, evaluation);
  const int64_t failed_file_count =
      options.data_path.empty() ? 0 : score_with_model(options, outputs, evaluation);
  if (!score_files.empty())
    evaluation.settings.emplace_back("from", join(options.from_values, " "));
  evaluation.settings.emplace_back("seed", options.detector.seed);
  evaluation.settings.emplace_back("bootstrap", static_cast<uint64_t>(options.resample_count));
  evaluation.settings.emplace_back("version", PATCHCRAFT_VERSION);

  for (const Scores& scores : evaluation.detectors)
    evaluation.tables.append_range(
        build_result_tables(scores, options.resample_count, options.detector.seed));
  add_notes(describe_benchmark_gaps(evaluation.tables), evaluation);
  add_notes(find_count_mismatches(evaluation.tables), evaluation);

  print_result("{}", format_results(evaluation, options.format));
  if (!options.report_path.empty())
    write_file(options.report_path,
               report::render_evaluation_report(evaluation, options.detector.max_pixels));
  return failed_file_count > 0 ? kSomeFailed : kSuccess;
}

}  // namespace

Command make_eval_command() {
  Command command("eval", "Measure a model on labelled images", R"(
  patchcraft eval --data labelled/
  patchcraft eval --data labels.csv --distort none,jpeg:85,resize:0.5+jpeg:85 --scores scores.csv
  patchcraft eval --from mine=scores.csv --from theirs=predictions.csv --report report.html)");
  EvalOptions& options = command.set_handler(run_eval);
  command.add_string("--data", options.data_path, "PATH", kDataHelp);
  add_split_option(command, options);
  add_distort_option(command, options).set_dependency("--data");
  add_model_option(command, options.model_path).set_dependency("--data");
  add_views_option(command, options.view_count,
                   "Views to average; if not given, FPR and TPR use the default --views of detect")
      .set_dependency("--data");
  command.add_choice("--format", options.format, {"table", "csv", "json"}, "Output format");
  command.add_string("--scores", options.scores_path, "FILE", "Write each image's logit as CSV")
      .set_dependency("--data");
  command.add_string("--report", options.report_path, "FILE", "Write tables and charts as HTML");
  command.add_strings("--from", options.from_values, "NAME=FILE",
                      "Read a detector's scores from a CSV file; repeatable");
  command.add_integer("--bootstrap", options.resample_count, 0, 100'000,
                      "Resamples per confidence interval");
  add_scoring_options(command, options);
  add_backend_options(command, options.detector.backend);
  add_column_option(command, "--logit-column", options.score_columns.logit,
                    "Column of logits in --from");
  add_column_option(command, "--probability-column", options.score_columns.probability,
                    "Column of probabilities in --from");
  command.initializers.emplace_back([&options](const Command& parsed) {
    if (parsed.has_option("--views")) options.detector.views = options.view_count;
    options.dataset.allows_absent_columns =
        options.from_values.size() + (options.data_path.empty() ? 0 : 1) > 1;
  });
  return command;
}

}  // namespace patchcraft::tools
