#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <system_error>

#include "engine/distributed/process_group.h"
#include "patchcraft/report/training_report.h"
#include "patchcraft/training/recipes/registry.h"
#include "patchcraft/training/run_directory.h"
#include "patchcraft/training/trainer.h"
#include "tools/cli/common_options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_paths.h"
#include "tools/cli/progress.h"

namespace patchcraft::tools {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> stop_requested = false;
std::atomic<int> stop_signal = 0;

void install_stop_handlers() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    stop_signal = signal;
    stop_requested = true;
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);  // Unless it is ignored, as under nohup.
}

// Each step frees and reallocates the same buffers, which glibc would otherwise return to the
// operating system.
void raise_malloc_thresholds() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
}

// Whether an existing run may be replaced is decided later, under the directory's lock.
void check_output_paths(const TrainingJob& job) {
  const fs::path directory = job.output_directory;
  const bool is_resuming = job.resume && fs::exists(directory / RunDirectory::kCheckpoint);
  const std::vector<std::string> input_paths = {job.data_path, job.validation_path,
                                                is_resuming ? "" : job.initial_model_path};
  OutputPaths run_files(input_paths, /*force=*/true);
  for (const char* file_name : RunDirectory::kFileNames) {
    if (fs::exists(directory / file_name)) run_files.add(directory / file_name, OutputKind::model);
  }
  // --save-batches names its files by step number, with at least six digits.
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(job.batch_directory, ignored)) {
    const fs::path& path = entry.path();
    const std::string stem = path.stem();
    if (path.extension() == ".safetensors" && stem.size() >= 6 &&
        stem.find_first_not_of("0123456789") == std::string::npos)
      OutputPaths(input_paths, job.force).add(path, OutputKind::batch);
  }
}

// Formats the status line, with moving averages of the loss and the step time.
class StepDisplay {
 public:
  std::string format_line(const StepReport& step) {
    const double weight = std::max(0.05, 1.0 / ++step_count_);
    mean_loss_ += weight * (step.loss - mean_loss_);
    // The first step includes the initial allocations, so the average restarts at the second step.
    mean_step_seconds_ += (step_count_ <= 2 ? 1 : std::max(0.05, 1.0 / (step_count_ - 1))) *
                          (step.seconds - mean_step_seconds_);
    return std::format(
        "step {}, epoch {:.1f}, loss {:.4f}, {:.1f} images per second, {} left{}", step.step,
        step.epoch, mean_loss_, step.images_per_second * step.seconds / mean_step_seconds_,
        format_duration(mean_step_seconds_ * static_cast<double>(step.remaining_step_count)),
        step.has_fixed_length ? "" : " in this epoch");
  }

 private:
  double step_count_ = 0;
  double mean_loss_ = 0;
  double mean_step_seconds_ = 0;
};

int run_train(const TrainingJob& job) {
  raise_malloc_thresholds();
  if (distributed::is_root_rank()) check_output_paths(job);
  StatusLine status;
  StepDisplay display;
  const TrainingListener listener{
      .stop_requested = stop_requested,
      .on_message =
          [&](const std::string& line) {
            status.hide();
            print_result("{}\n", line);
          },
      .on_unreadable_file =
          [&](const std::string& path, const std::string& reason) {
            status.hide();
            print_skipped_file(path, reason);
          },
      .on_step = [&](const StepReport& step) { status.show(display.format_line(step)); },
      .on_progress =
          [&](const char* activity, int64_t done_count, int64_t total_count) {
            status.show(std::format("{}: {} of {} images", activity, done_count, total_count));
          },
      // Until training starts there is no state to save, so signals keep their default action.
      .on_start = install_stop_handlers,
      .on_stop_timeout =
          [](const std::string& message) {
            std::printf("%s%s\n", isatty(STDERR_FILENO) != 0 ? "\n" : "", message.c_str());
            std::fflush(stdout);
            std::_Exit(128 + stop_signal);
          }};
  const TrainingResult result = patchcraft::train(job, listener);
  const int signal = std::ranges::max(distributed::gather(stop_signal.load()));
  if (!distributed::is_root_rank()) return kSuccess;
  if (result.unreadable_file_count > 0)
    print_result("{} unreadable files were skipped\n", result.unreadable_file_count);
  if (!result.is_finished) return 128 + signal;
  return result.unreadable_file_count > 0 || result.is_at_chance ? kSomeFailed : kSuccess;
}

}  // namespace

Command make_train_command() {
  Command command("train", "Train a model on labelled images", R"(
  patchcraft train --data images/ --out run
  patchcraft train --data images/ --out run --resume
  patchcraft train --data labels.csv --out tuned --init built-in --lr 1e-4 --epochs 3)");
  TrainingJob& options = command.set_handler(run_train);
  options.render_report = render_training_report;
  command.add_string("--data", options.data_path, "PATH", kDataHelp).set_required();
  command.add_string("--val", options.validation_path, "PATH",
                     "Validation data (default: the val split of --data, or a holdout)");
  command.add_string("--out", options.output_directory, "DIR", "Output directory").set_required();
  command.add_string("--init", options.initial_model_path, "FILE",
                     "Initial weights: a model file, or built-in");
  command.add_flag("--resume", options.resume,
                   "Resume the run in --out, or start it if there is none");
  command.add_string("--save-batches", options.batch_directory, "DIR",
                     "Write each step's input batch to this directory");
  command.add_integer("--checkpoint-seconds", options.checkpoint_interval_seconds, 0, 1'000'000,
                      "Interval between checkpoints");
  add_force_option(command, options.force);
  add_max_pixels_option(command, options.max_pixels);
  add_distributed_options(command, options.thread_count);
  add_backend_options(command, options.backend);
  for (const RecipeFlag& flag : list_recipe_flags()) {
    const auto set_override = [&options, name = flag.name](const std::string& text) {
      options.overrides[name] = text;
    };
    command.options.push_back({.name = "--" + flag.name,
                               .help = flag.help,
                               .value_name = flag.is_numeric ? "N" : "NAME",
                               .parse = set_override,
                               .default_text = flag.defaults,
                               .group = "Recipe"});
  }
  add_dataset_options(command, options.dataset_options);
  command.initializers.emplace_back([&options](const Command& parsed) {
    options.dataset_options.allows_absent_columns = parsed.has_option("--val");
  });
  return command;
}

}  // namespace patchcraft::tools
