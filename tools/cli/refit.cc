#include "patchcraft/evaluation/refit.h"

#include <format>

#include "base/files.h"
#include "base/text.h"
#include "data/dataset/shortcuts.h"
#include "engine/distributed/process_group.h"
#include "patchcraft/training/training_split.h"
#include "tools/cli/common_options.h"
#include "tools/cli/labelled_scoring.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"

namespace patchcraft::tools {
namespace {

struct RefitOptions : ScoringOptions {
  std::string output_path;
  int64_t max_images_per_source = 1000;
};

// Uses only the training split, so that the validation and test splits stay unseen.
TrainingData find_refitting_data(const RefitOptions& options, const Model& model) {
  TrainingData splits = reproduce_training_split(options, model, /*needs_validation=*/false);
  splits.unused = {};  // Only train --resume needs these images in the split file.
  Dataset& data = splits.train;
  data.notes.push_back(std::format("left out the {} validation images and any test images",
                                   splits.validation.size()));
  const int64_t total_count = data.size();
  subsample_sources(data, options.max_images_per_source, options.detector.seed);
  if (data.size() < total_count) {
    data.notes.push_back(std::format("sampled {} of {} images; raise --per-source to use more",
                                     data.size(), total_count));
  }
  if (std::string warning = find_dataset_bias_warnings(data); !warning.empty())
    data.notes.push_back(std::move(warning));
  return splits;
}

int run_refit(const RefitOptions& options) {
  ScoringJob job{parse_distortions(options.distortions), options.detector, Policy::benchmark,
                 options.thread_count};

  job.extracts_features = true;
  if (!distributed::is_root_rank()) return run_scoring_worker(options, job);
  OutputPaths outputs({options.model_path, options.data_path}, options.force);
  outputs.add(options.output_path, OutputKind::model);
  Model model = load_model_or_default(options.model_path);
  const TrainingData splits = find_refitting_data(options, model);
  const Dataset& data = splits.train;
  outputs.check_inputs(data);
  print_notes(data.notes);
  check_refit_image_counts(model, data.count_class(false), data.count_class(true));

  std::vector<LabelledFeatures> examples;
  const ScoringSummary summary = score_with_progress(
      model, data, job, [&](int64_t sample_index, const std::vector<ImageResult>& results) {
        for (const ImageResult& result : results) {
          if (result.error.empty())
            examples.push_back({result.features, data.samples[sample_index].generated});
        }
      });
  check_refit_image_counts(model, summary.real_count, summary.generated_count);
  const bool was_calibrated = model.calibration.has_value();
  const double accuracy = refit_head(model, std::move(examples), std::ssize(job.distortions));
  const std::string description =
      std::format("last layer refitted on {} real and {} generated images with --distort {}",
                  summary.real_count, summary.generated_count, options.distortions);
  std::vector<SplitFile> split_files = read_model_split_files(options, model);
  split_files.push_back(record_split(splits));
  model.provenance += (model.provenance.empty() ? "" : "; ") + description + " (" +
                      split_files.back().name + ")" +
                      (was_calibrated ? ", which removed the previous calibration" : "");
  write_split_files(split_files, options.output_path);
  write_file(options.output_path, serialize_model(model));
  print_result("{}; training accuracy {:.1f} %\n", description, 100 * accuracy);
  print_result("wrote {} (model {}); calibrate it on other images\n",
               escape_for_terminal(options.output_path), model.compute_hash());
  return summary.failed_file_count > 0 ? kSomeFailed : kSuccess;
}

}  // namespace

Command make_refit_command() {
  Command command("refit", "Retrain only the model's linear head on labelled images", R"(
  patchcraft refit --data images/ --model run/model.safetensors --out refitted.safetensors --distort none,jpeg:85)");
  RefitOptions& options = command.set_handler(run_refit);
  command.add_string("--data", options.data_path, "PATH", kDataHelp).set_required();
  add_distort_option(command, options);
  add_model_option(command, options.model_path);
  command.add_string("--out", options.output_path, "FILE", "The .safetensors file to write")
      .set_required();
  command.add_integer("--per-source", options.max_images_per_source, 1, 1'000'000'000,
                      "Maximum number of images per class and source");
  options.detector.views = 1;
  add_views_option(command, options.detector.views);
  add_scoring_options(command, options);
  return command;
}

}  // namespace patchcraft::tools
