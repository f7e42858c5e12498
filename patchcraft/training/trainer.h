// A training run: the training loop with its data, output directory, log and checkpoints.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "patchcraft/training/checkpoint.h"

namespace patchcraft {

struct TrainingJob {
  std::string data_path = {};
  std::string validation_path = {};  // If empty, the data set's validation split or a holdout.
  std::string output_directory = {};
  std::string initial_model_path = {};
  RecipeOptions overrides = {};  // Of the recipe's defaults, or of the resumed run's settings.
  bool resume = false;
  bool force = false;
  std::string batch_directory = {};  // If set, each step's batch is written there.
  int64_t checkpoint_interval_seconds = 60;
  Backend backend = {};
  int thread_count = 1;
  int64_t max_pixels = kDefaultMaxPixels;
  DatasetOptions dataset_options = {};

  // If set, returns the content of report.html. `notes` describe the data.
  std::function<std::string(const std::string& log_path, const Checkpoint& checkpoint,
                            const std::vector<std::string>& notes)>
      render_report = nullptr;
};

struct StepReport {
  int64_t step;
  int64_t remaining_step_count;  // In the run or, without a fixed length, in the current epoch.
  bool has_fixed_length;
  double epoch;
  double loss;
  double images_per_second;
  double seconds;  // The duration of the step.
};

// The callbacks are never called concurrently, except for `on_stop_timeout`.
struct TrainingListener {
  static constexpr auto kIgnore = [](const auto&...) {};

  // Once this is true, the run saves a checkpoint and returns. A signal handler may set it.
  const std::atomic<bool>& stop_requested;

  std::function<void(const std::string& line)> on_message = kIgnore;
  std::function<void(const std::string& path, const std::string& reason)> on_unreadable_file =
      kIgnore;
  std::function<void(const StepReport&)> on_step = kIgnore;

  // The progress of a pass over the files: "hashing", "comparing" or "validating".
  std::function<void(const char* activity, int64_t done_count, int64_t total_count)> on_progress =
      kIgnore;

  // Called on every rank after the data set is scanned, when `stop_requested` starts to be polled.
  std::function<void()> on_start = kIgnore;

  // Called on another thread if a step or a read is still running shortly after a stop request. The
  // preceding state has been saved, unless `message` gives an error. The callback must exit the
  // process. If it is null, the run waits for the step or read to finish.
  std::function<void(const std::string& message)> on_stop_timeout = nullptr;
};

struct TrainingResult {
  bool is_finished = false;
  int64_t unreadable_file_count = 0;

  // The best validation accuracy is conclusively at chance level (see ChanceComparison) after at
  // least one epoch.
  bool is_at_chance = false;
};

// An exception leaves the last checkpoint intact. All ranks call it together: each processes a
// shard of every batch, and only rank 0 writes files and reports.
TrainingResult train(const TrainingJob& job, const TrainingListener& listener);

}  // namespace patchcraft
