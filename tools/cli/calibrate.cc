#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "engine/distributed/process_group.h"
#include "patchcraft/evaluation/calibration.h"
#include "patchcraft/evaluation/test_sets.h"
#include "patchcraft/report/result_tables.h"
#include "tools/cli/common_options.h"
#include "tools/cli/labelled_scoring.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"

namespace patchcraft::tools {
namespace {

struct CalibrateOptions : ScoringOptions {
  std::string output_path;
  ErrorRates max_error_rates;
};

// Accepts "0.05" and "5%".
void add_error_rate_option(Command& command, const char* name, double& error_rate,
                           const char* help) {
  const auto parse = [&error_rate](const std::string& text) {
    const bool is_percent = text.ends_with('%');
    const std::string number = text.substr(0, text.size() - (is_percent ? 1 : 0));
    error_rate = parse_number(trim_whitespace(number)).value_or(0) / (is_percent ? 100 : 1);
    if (error_rate <= 0 || error_rate > 0.5)
      throw std::invalid_argument(
          std::format("expected a rate in (0, 0.5], such as 0.01 or 1%, got '{}'", text));
  };
  command.options.emplace_back(name, help, "RATE", parse, std::format("{}", error_rate));
}

// The test split is excluded if there is a validation split.
Dataset find_calibration_data(const CalibrateOptions& options, const Model& model) {
  Dataset data = find_labelled_data(options, model);
  const auto has_split = [&](Split split) {
    return std::ranges::contains(data.samples, split, &Sample::split);
  };
  if (options.split == "auto" && has_split(Split::validation) && has_split(Split::test))
    keep_split(data, "val");
  if (data.count_class(false) == 0 || data.count_class(true) == 0)
    throw std::runtime_error("calibration needs both real and generated images");
  assign_set_names(data);  // So that images are grouped by source as in eval.
  return data;
}

// The weighted fractions of one class whose verdict is real, inconclusive and generated.
std::vector<std::string> format_verdict_row(const std::string& distortion,
                                            const std::vector<LabelledScore>& scores,
                                            bool generated, const Calibration& calibration) {
  double weights[3] = {};  // Indexed by Verdict.
  int64_t image_count = 0;
  for (const LabelledScore& image : scores) {
    if (image.generated != generated) continue;
    weights[std::to_underlying(classify_logits({&image.score, 1}, calibration).verdict)] +=
        image.weight;
    ++image_count;
  }
  const double total_weight = weights[0] + weights[1] + weights[2];
  std::vector<std::string> row = {distortion, get_class_name(generated),
                                  std::to_string(image_count)};
  for (const Verdict verdict : {Verdict::real, Verdict::inconclusive, Verdict::generated})
    row.push_back(report::format_percent(weights[std::to_underlying(verdict)] / total_weight));
  return row;
}

int run_calibrate(const CalibrateOptions& options) {
  const ScoringJob job{parse_distortions(options.distortions), options.detector, Policy::detection,
                       options.thread_count};
  if (!distributed::is_root_rank()) return run_scoring_worker(options, job);
  OutputPaths outputs({options.model_path, options.data_path}, options.force);
  outputs.add(options.output_path, OutputKind::model);
  Model model = load_model_or_default(options.model_path);
  const Dataset data = find_calibration_data(options, model);
  outputs.check_inputs(data);
  print_notes(data.notes);

  int64_t abstention_count = 0;
  const ScoringSummary summary = score_with_progress(
      model, data, job, [&](int64_t /*sample_index*/, const std::vector<ImageResult>& results) {
        for (const ImageResult& result : results)
          abstention_count += result.abstention_reason.empty() ? 0 : 1;
      });
  if (abstention_count > 0) {
    print_notes({std::format(
        "left out {} of {} scores: detect abstains on small, textureless and greyscale images",
        abstention_count, data.size() * std::ssize(job.distortions))});
  }

  std::vector<std::vector<LabelledScore>> weighted_scores;
  for (const DistortionScores& distortion_scores : summary.scores.distortions)
    weighted_scores.push_back(weight_scores_by_source(data, distortion_scores).scores);
  const CalibrationFit fit = fit_calibration(weighted_scores, options.max_error_rates);
  print_notes(fit.warnings);

  model.calibration = fit.calibration;
  model.provenance += std::format(
      "{}calibrated on {} real and {} generated images{}, with --views {}, for {:g} % false alarms "
      "and {:g} % misses under {}",
      model.provenance.empty() ? "" : "; ", summary.real_count, summary.generated_count,
      fit.warnings.empty() ? "" : " (too few)", job.options.views,
      100 * options.max_error_rates.false_positive_rate,
      100 * options.max_error_rates.false_negative_rate, options.distortions);
  write_split_files(read_model_split_files(options, model), options.output_path);
  write_file(options.output_path, serialize_model(model));

  std::vector<std::vector<std::string>> rows = {
      {"distortion", "class", "images", "% real", "% inconclusive", "% generated"}};
  for (size_t i = 0; i < weighted_scores.size(); ++i) {
    for (const bool generated : {false, true})
      rows.push_back(format_verdict_row(job.distortions[i].name(), weighted_scores[i], generated,
                                        fit.calibration));
  }
  const Calibration& calibration = fit.calibration;
  print_result(
      "probability = sigmoid({:.4g} * logit {:+.4g}); logits from {:.4g} to {:.4g} are "
      "inconclusive\n\n",
      calibration.scale, calibration.offset, calibration.lower_threshold,
      calibration.upper_threshold);
  print_result("Verdicts on these images, with equal weight per source:\n{}\n", format_table(rows));
  print_result("wrote {} (model {})\n", escape_for_terminal(options.output_path),
               model.compute_hash());
  return summary.failed_file_count > 0 ? kSomeFailed : kSuccess;
}

}  // namespace

Command make_calibrate_command() {
  Command command("calibrate", "Fit a model's probability and decision thresholds", R"(
  patchcraft calibrate --data labelled/ --model RPTC.pth --out calibrated.safetensors
  patchcraft calibrate --data labels.csv --out strict.safetensors --false-alarm-rate 1% --distort none,jpeg:85)");
  CalibrateOptions& options = command.set_handler(run_calibrate);
  command.add_string("--data", options.data_path, "PATH", kDataHelp).set_required();
  add_split_option(command, options);
  add_distort_option(command, options);
  add_model_option(command, options.model_path);
  command.add_string("--out", options.output_path, "FILE", "The .safetensors file to write")
      .set_required();
  add_error_rate_option(command, "--false-alarm-rate", options.max_error_rates.false_positive_rate,
                        "Maximum fraction of real images classified as generated");
  add_error_rate_option(command, "--miss-rate", options.max_error_rates.false_negative_rate,
                        "Maximum fraction of generated images classified as real");
  add_views_option(command, options.detector.views, "The --views that detect will be run with");
  add_scoring_options(command, options);
  add_backend_options(command, options.detector.backend);
  return command;
}

}  // namespace patchcraft::tools
