// The parts that eval, refit and calibrate have in common: options, the selection of labelled
// images, and scoring with a progress display.
#pragma once

#include "data/dataset/split_record.h"
#include "data/dataset/splits.h"
#include "patchcraft/evaluation/scoring.h"
#include "tools/cli/common_options.h"

namespace patchcraft::tools {

struct ScoringOptions {
  std::string data_path;
  std::string split = "auto";
  std::string distortions = "none";
  std::string model_path;
  DatasetOptions dataset;
  DetectorOptions detector;
  int thread_count = 1;
  bool force = false;
};

void add_split_option(Command& command, ScoringOptions& options);
Option& add_distort_option(Command& command, ScoringOptions& options);

// --force, and the sampling, distributed and data set options.
void add_scoring_options(Command& command, ScoringOptions& options);

// Reads the split files, which list the training and validation images of `model`, from the
// directory of --model.
std::vector<SplitFile> read_model_split_files(const ScoringOptions& options, const Model& model);

// Splits --data as the train command did for `model`, or would with the same --seed. The training
// and validation samples have their content hashes (Sample::digest).
TrainingData reproduce_training_split(const ScoringOptions& options, const Model& model,
                                      bool needs_validation);

// The images that --data and --split select. Unless --split is train or all, none of them has the
// content of an image that `model` was trained on.
Dataset find_labelled_data(const ScoringOptions& options, const Model& model);

struct ScoringSummary {
  Scores scores;
  int64_t failed_file_count = 0;
  int64_t real_count = 0;  // Images that were scored under at least one distortion.
  int64_t generated_count = 0;
};

// Shows the progress, and prints each skipped file. Throws if every file is skipped.
ScoringSummary score_with_progress(const Model& model, const Dataset& data, const ScoringJob& job,
                                   const ScoringListener& listener);

// The other MPI ranks call this while rank 0 is in score_with_progress. Returns their exit status.
int run_scoring_worker(const ScoringOptions& options, const ScoringJob& job);

}  // namespace patchcraft::tools
