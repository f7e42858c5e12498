#include "tools/cli/labelled_scoring.h"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/files.h"
#include "patchcraft/evaluation/test_sets.h"
#include "patchcraft/training/recipes/recipe.h"
#include "patchcraft/training/training_split.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"

namespace patchcraft::tools {
namespace {

// Runs on MPI rank 0 only: the other ranks are blocked in run_scoring_worker.
ImageScanner make_scanner(const ScoringOptions& options, StatusLine& status) {
  return {options.thread_count, options.detector.max_pixels, /*is_collective=*/false,
          [&status](const char* activity, int64_t done_count, int64_t total_count) {
            status.show(std::format("{}: {} of {} images", activity, done_count, total_count));
          }};
}

// Whether `model` is an output of version 1 of the train or refit command, which wrote no split
// file. The provenance inherited from the built-in model is ignored.
bool was_trained_by_v1(const Model& model) {
  if (!find_split_file_names(model.provenance).empty()) return false;
  std::string_view provenance = model.provenance;
  const std::string built_in_provenance = load_built_in_model().provenance;
  if (provenance.starts_with(built_in_provenance))
    provenance.remove_prefix(built_in_provenance.size());
  return provenance.starts_with("trained from scratch") ||
         provenance.starts_with("fine-tuned from") || provenance.contains("last layer refitted");
}

// The images of `data` that `history` assigns to `split`.
Dataset select_recorded_split(Dataset data, const SplitHistory& history, Split split) {
  std::erase_if(data.samples, [&](const Sample& sample) {
    return sample.is_duplicate || history.get_split(sample) != split;
  });
  return data;
}

void remove_training_images(Dataset& data, const SplitHistory& history) {
  const size_t removed_count = std::erase_if(data.samples, [&](const Sample& sample) {
    return history.get_split(sample) == Split::train;
  });
  if (data.samples.empty())
    throw std::runtime_error(
        "the model was trained on all of these images; --split all includes them");
  if (removed_count == 0) return;
  data.notes.push_back(
      std::format("left out {} images that the model was trained on; --split all includes them",
                  removed_count));
}

}  // namespace

void add_split_option(Command& command, ScoringOptions& options) {
  command.add_choice("--split", options.split, {"auto", "train", "val", "test", "holdout", "all"},
                     "auto: all but the training split, unless it is the only one; holdout: the "
                     "validation images of the model's training run");
}

Option& add_distort_option(Command& command, ScoringOptions& options) {
  return command.add_string("--distort", options.distortions, "LIST",
                            "Distortions such as none,jpeg:95,blur:1,resize:0.5; + chains them");
}

void add_scoring_options(Command& command, ScoringOptions& options) {
  add_force_option(command, options.force);
  add_sampling_options(command, options.detector);
  add_distributed_options(command, options.thread_count);
  add_dataset_options(command, options.dataset);
}

std::vector<SplitFile> read_model_split_files(const ScoringOptions& options, const Model& model) {
  if (options.model_path.empty() || options.model_path == "built-in") return {};
  return read_split_files(model.provenance, options.model_path);
}

TrainingData reproduce_training_split(const ScoringOptions& options, const Model& model,
                                      bool needs_validation) {
  StatusLine status;
  const ImageScanner scanner = make_scanner(options, status);
  SplitRequest request{options.data_path,
                       "",
                       RecipeSettings().holdout_fraction,
                       options.detector.seed,
                       options.dataset,
                       was_trained_by_v1(model),
                       needs_validation};
  if (request.uses_v1_rules) {
    check_not_held_out(request.data);
    // If the version 1 rules cannot split the data set, the model was not trained on it.
    if (auto data = catch_file_error([&] { return split_for_training(request, scanner); })) {
      for (Dataset* part : {&data->train, &data->validation}) scanner.compute_digests(*part, {});
      return std::move(*data);
    }
    request.uses_v1_rules = false;
  }
  return split_for_training(request, scanner, SplitHistory(read_model_split_files(options, model)));
}

Dataset find_labelled_data(const ScoringOptions& options, const Model& model) {
  const std::string& split = options.split;
  const std::vector<SplitFile> split_files =
      split == "all" ? std::vector<SplitFile>() : read_model_split_files(options, model);
  const SplitHistory history(split_files);
  // Only the last split file, which lists the holdout images, is required. Those of the initial
  // weights may be missing.
  if (split == "holdout" && !split_files.empty() && split_files.back().text.empty()) {
    throw std::runtime_error(
        std::format("--split holdout needs the split file {} in the directory of --model",
                    split_files.back().name));
  }
  if (split == "holdout" && history.is_empty())
    return reproduce_training_split(options, model, /*needs_validation=*/true).validation;

  Dataset data = find_dataset(options.data_path, options.dataset);
  data.notes.append_range(history.warnings);
  const bool uses_split_file =
      split == "holdout" || (split == "train" && !history.is_empty() &&
                             !std::ranges::contains(data.samples, Split::train, &Sample::split));
  if (!uses_split_file) keep_split(data, split);
  if (history.is_empty() || (split == "train" && !uses_split_file)) return data;

  StatusLine status;
  make_scanner(options, status).compute_digests(data, history);
  if (!uses_split_file) {
    remove_training_images(data, history);
    return data;
  }
  data = select_recorded_split(std::move(data), history,
                               split == "train" ? Split::train : Split::validation);
  if (data.size() > 0) return data;
  if (split == "train") throw std::runtime_error("the model was trained on none of these images");
  // No image matches the split files: the validation images are in a sibling directory of --data,
  // or the model was trained on another data set.
  return reproduce_training_split(options, model, /*needs_validation=*/true).validation;
}

ScoringSummary score_with_progress(const Model& model, const Dataset& data, const ScoringJob& job,
                                   const ScoringListener& listener) {
  ImageProgress progress;
  ScoringSummary summary;
  bool has_readable_image = false;
  const auto is_failed = [](const ImageResult& result) { return !result.error.empty(); };
  const auto is_scored = [&](const ImageResult& result) {
    return !is_failed(result) && result.abstention_reason.empty();
  };
  summary.scores = score_dataset(
      model, data, job, [&](int64_t sample_index, const std::vector<ImageResult>& results) {
        const auto failure = std::ranges::find_if(results, is_failed);
        if (failure != results.end()) {
          ++summary.failed_file_count;
          progress.hide();
          print_skipped_file(data.get_path(sample_index), failure->error);
        }
        has_readable_image |= !std::ranges::all_of(results, is_failed);
        if (std::ranges::any_of(results, is_scored))
          ++(data.samples[sample_index].generated ? summary.generated_count : summary.real_count);
        listener(sample_index, results);
        progress.advance(data.size());
      });
  if (!has_readable_image) throw std::runtime_error("none of the images can be scored");
  return summary;
}

int run_scoring_worker(const ScoringOptions& options, const ScoringJob& job) {
  score_dataset(load_model_or_default(options.model_path), {}, job, nullptr);
  return kSuccess;
}

}  // namespace patchcraft::tools
