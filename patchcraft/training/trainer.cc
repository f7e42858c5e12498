#include "patchcraft/training/trainer.h"

#include <array>
#include <cmath>
#include <format>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

#include "base/files.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "engine/distributed/process_group.h"
#include "engine/distributed/tensors.h"
#include "patchcraft/training/loop.h"
#include "patchcraft/training/run_data.h"
#include "patchcraft/training/run_directory.h"
#include "patchcraft/training/stop_watchdog.h"
#include "patchcraft/training/validation.h"

namespace patchcraft {
namespace {

// After a stop request, the watchdog may abort a step only if the previous step took longer than
// this.
constexpr double kSlowStepSeconds = 0.25;

Shard make_local_shard() {
  return {distributed::get_rank(), distributed::get_world_size(),
          [](const std::vector<UnreadableFile>& files) { return distributed::gather(files); },
          distributed::all_reduce_or};
}

// Runs the training loop, and does its logging, checkpointing and validation. All ranks run it with
// the same weights and schedule. Only rank 0 has a `directory`.
class Trainer : TrainingHooks {
 public:
  Trainer(const TrainingJob& job, const TrainingListener& listener,
          std::optional<RunDirectory>& directory, const TrainingData& data, Checkpoint& state)
      : job_(job), listener_(listener), directory_(directory), data_(data), state_(state) {}

  TrainingResult run() {
    run_loop();
    watchdog_.set_handler(nullptr);  // Otherwise it could report the stop a second time.
    TrainingResult result{schedule_->is_finished(), state_.data.count_unreadable_files()};
    if (result.is_finished) {
      result.is_at_chance = report_best_score();
    } else {
      listener_.on_message(format_stop_message());
    }
    report_damaged_files();
    return result;
  }

 private:
  void run_loop() {
    Architecture& network = *state_.model.network;
    network.move_to(job_.backend.device);
    // Until a step has succeeded, a failure or a stop leaves the run that --force replaces intact.
    if (directory_ && job_.force && directory_->has_any_file())
      deferred_checkpoint_ = serialize_checkpoint(state_);
    const TrainingImages images{
        .dataset = data_.train,
        .shard = make_local_shard(),
        .thread_count = job_.thread_count,
        .max_pixels = job_.max_pixels,
        .stop_requested = &listener_.stop_requested,
        .replaces_within_class = state_.rules_version != RulesVersion::v1,
        .on_damaged_file = [this](int64_t index) { record_damaged_file(data_.train, index); }};
    const BatchSource source = state_.recipe->make_batch_source(images, network, state_.schedule);
    const TrainingLoop loop{.network = network,
                            .optimizer = *state_.optimizer,
                            .schedule = *schedule_,
                            .load_batch = [&] { return load_batch(source); },
                            .backend = job_.backend,
                            .shard = images.shard,
                            .reduce_gradients = std::bind_front(&Trainer::reduce_gradients, this)};
    save_checkpoint();
    loop.run(*this, listener_.stop_requested);
    save_checkpoint();
    save_report();
  }

  LoadedBatch load_batch(const BatchSource& source) {
    if (!pending_loss_.defined()) step_stopwatch_ = {};
    LoadedBatch loaded = source();
    record_unreadable_files(data_.train, loaded.unreadable_files,
                            state_.data.unreadable_train_indices);
    if (!job_.batch_directory.empty()) save_batch(loaded.batch);
    return loaded;
  }

  void reduce_gradients(const LossAndGradients& result, int64_t local_batch_size) const {
    NamedTensors tensors = result.gradients;
    tensors["loss"] = result.loss;
    distributed::all_reduce_weighted_mean(
        tensors, static_cast<float>(local_batch_size) / static_cast<float>(batch_size_));
  }

  void before_forward() override {
    log_pending_step();
    if (last_step_seconds_ > kSlowStepSeconds) arm_watchdog();
  }

  void before_update() override { watchdog_.set_handler(nullptr); }

  void after_step(const Tensor& loss, double learning_rate) override {
    pending_loss_ = loss;
    pending_learning_rate_ = learning_rate;
    if (job_.backend.device == Device::cpu) log_pending_step();
    if (checkpoint_stopwatch_.get_elapsed_seconds() >=
        static_cast<double>(job_.checkpoint_interval_seconds))
      save_checkpoint();
  }

  // Reading the loss blocks until a GPU has finished the step, so it is deferred until the next
  // batch has been uploaded.
  void log_pending_step() {
    if (!pending_loss_.defined()) return;
    const double loss = to_vector(std::exchange(pending_loss_, {})).front();
    check_finite_loss(loss, state_.schedule.step - 1);
    if (deferred_checkpoint_) directory_->replace_run(*std::exchange(deferred_checkpoint_, {}));
    last_step_seconds_ = std::exchange(step_stopwatch_, {}).get_elapsed_seconds();
    const double images_per_second = static_cast<double>(batch_size_) / last_step_seconds_;
    append_log_record({{"loss", loss},
                       {"lr", pending_learning_rate_},
                       {"images_per_second", std::round(10 * images_per_second) / 10}});
    listener_.on_step({state_.schedule.step, schedule_->count_remaining_steps(),
                       schedule_->has_fixed_length(), schedule_->get_epoch(), loss,
                       images_per_second, last_step_seconds_});
  }

  std::optional<Score> run_validation() override {
    log_pending_step();
    // Each rank updates BatchNorm's running statistics from its own shard. All ranks validate with
    // those of rank 0.
    distributed::broadcast_tensors(state_.model.network->state_dict());
    arm_watchdog();
    const std::optional<ValidationResult> result =
        validate_model(state_, data_.validation, job_, listener_);
    watchdog_.set_handler(nullptr);
    if (!result) return std::nullopt;
    record_unreadable_files(data_.validation, result->unreadable_files,
                            state_.data.unreadable_validation_indices);
    for (const int64_t index : result->damaged_indices)
      record_damaged_file(data_.validation, index);
    check_finite_loss(result->score.loss, state_.schedule.step);
    previous_learning_rate_ = state_.schedule.learning_rate;
    return result->score;
  }

  void after_validation(const Score& score, bool is_best) override {
    append_log_record({{"validation_loss", score.loss},
                       {"validation_accuracy", score.accuracy},
                       {"best", is_best}});
    // The model is saved first: a run that is killed before the checkpoint repeats the validation.
    if (is_best && directory_)
      directory_->save_file(RunDirectory::kModel, serialize_model(state_.model));
    save_checkpoint();
    save_report();
    std::string line =
        std::format("step {}, epoch {:.1f}: validation accuracy {:.1f} %, loss {:.4f}{}",
                    state_.schedule.step, schedule_->get_epoch(), 100 * score.accuracy, score.loss,
                    is_best ? ", the best so far" : "");
    if (state_.schedule.learning_rate != previous_learning_rate_)
      line += std::format("; learning rate reduced to {:g}", state_.schedule.learning_rate);
    listener_.on_message(line);
  }

  static void check_finite_loss(double loss, int64_t step) {
    if (std::isfinite(loss)) return;
    throw std::runtime_error(
        std::format("the loss is not finite after step {}. The last checkpoint is kept; a new run "
                    "can start from it with --init and a lower --lr",
                    step));
  }

  void record_unreadable_files(const Dataset& dataset, const std::vector<UnreadableFile>& files,
                               std::set<int64_t>& known_indices) const {
    for (const UnreadableFile& file : files) {
      if (known_indices.insert(file.index).second)
        listener_.on_unreadable_file(dataset.get_path(file.index), file.reason);
    }
  }

  void record_damaged_file(const Dataset& dataset, int64_t index) {
    const std::lock_guard lock(damaged_paths_mutex_);
    damaged_paths_.insert(dataset.get_path(index));
  }

  void append_log_record(const nlohmann::ordered_json& fields) {
    nlohmann::ordered_json record = {{"step", state_.schedule.step},
                                     {"epoch", schedule_->get_epoch()}};
    record.update(fields);
    if (directory_) directory_->append_to_log(record.dump());
    ++state_.log_line_count;
  }

  void save_batch(const Batch& batch) const {
    // These keys are part of the file format, and the same for every architecture.
    constexpr std::array kInputKeys = {"poor", "rich"};
    WeightFile file{{{"labels", batch.labels}}, {}};
    for (size_t i = 0; i < batch.inputs.size(); ++i)
      file.tensors[i < kInputKeys.size() ? kInputKeys[i] : std::to_string(i)] = batch.inputs[i];
    for (auto& [name, tensor] : file.tensors) tensor = distributed::gather_concatenated(tensor);
    if (!directory_) return;
    write_file(std::format("{}/{:06}.safetensors", job_.batch_directory, state_.schedule.step + 1),
               serialize_safetensors(file));
  }

  void save_checkpoint() {
    log_pending_step();
    watchdog_.set_handler(nullptr);
    if (directory_ && !deferred_checkpoint_)
      directory_->save_file(RunDirectory::kCheckpoint, serialize_checkpoint(state_));
    arm_watchdog(/*is_saved=*/true);
    checkpoint_stopwatch_ = {};
  }

  void save_report() const {
    if (!directory_ || deferred_checkpoint_ || !job_.render_report) return;
    directory_->save_file(
        RunDirectory::kReport,
        job_.render_report(directory_->get_path(RunDirectory::kLog), state_, data_.notes));
  }

  // Lets a stop request abort the work that follows. The handler first writes the current state as
  // the checkpoint, unless `is_saved`.
  void arm_watchdog(bool is_saved = false) {
    if (!listener_.on_stop_timeout) return;
    watchdog_.set_handler(
        [this, message = format_stop_message(),
         bytes = is_saved || deferred_checkpoint_ ? "" : serialize_checkpoint(state_)] {
          const auto status = catch_file_error([&] {
            if (!bytes.empty()) write_file(directory_->get_path(RunDirectory::kCheckpoint), bytes);
          });
          listener_.on_stop_timeout(status.error_or(message));
        });
  }

  std::string format_stop_message() const {
    if (deferred_checkpoint_) return "stopped before the first step; the earlier run is unchanged";
    return std::format("stopped and saved after step {}; --resume continues", state_.schedule.step);
  }

  // Reports the best validation accuracy, and returns the value of TrainingResult::is_at_chance.
  bool report_best_score() const {
    if (!directory_) return false;
    std::array<int64_t, 2> readable_counts{};  // By label.
    for (int64_t index = 0; index < data_.validation.size(); ++index) {
      if (!state_.data.unreadable_validation_indices.contains(index))
        ++readable_counts[data_.validation.samples[index].generated ? 1 : 0];
    }
    const bool is_balanced = state_.rules_version != RulesVersion::v1;
    const double accuracy = state_.schedule.best_score.accuracy;
    listener_.on_message(std::format(
        "finished after {} steps; {} is from step {}, with {}validation accuracy {:.1f} %",
        state_.schedule.step, escape_for_terminal(directory_->get_path(RunDirectory::kModel)),
        state_.schedule.best_step, is_balanced ? "balanced " : "", 100 * accuracy));
    const ChanceComparison chance =
        compare_with_chance(accuracy, readable_counts[0], readable_counts[1]);
    if (!chance.warning.empty()) listener_.on_message(chance.warning);
    return is_balanced && chance.is_conclusive && schedule_->count_steps_until_epoch(1) <= 0;
  }

  void report_damaged_files() const {
    std::set<std::string> paths;
    for (const auto& local_paths :
         distributed::gather(std::vector(std::from_range, damaged_paths_)))
      paths.insert_range(local_paths);
    if (paths.empty()) return;
    listener_.on_message(std::format("{} damaged or possibly damaged files were used, such as {}",
                                     paths.size(), escape_for_terminal(*paths.begin())));
  }

  const TrainingJob& job_;
  const TrainingListener& listener_;
  std::optional<RunDirectory>& directory_;
  const TrainingData& data_;
  Checkpoint& state_;
  int64_t batch_size_ = state_.recipe->settings.batch_size;
  std::unique_ptr<Schedule> schedule_ =
      state_.recipe->make_schedule(state_.schedule, data_.train.size());
  Stopwatch checkpoint_stopwatch_;
  Stopwatch step_stopwatch_;
  double last_step_seconds_ = 0;
  Tensor pending_loss_;  // Of a step that is not logged yet.
  double pending_learning_rate_ = 0;
  double previous_learning_rate_ = 0;  // Before the latest validation.
  // With --force, the checkpoint of step 0. It replaces the earlier run after the first step.
  std::optional<std::string> deferred_checkpoint_;
  std::mutex damaged_paths_mutex_;
  std::set<std::string> damaged_paths_;
  StopWatchdog watchdog_{listener_.stop_requested};
};

// The checkpoint has the best weights only if it is from the best step. Otherwise the best score is
// reset, and a new model file is written at the latest with the final validation.
void recover_missing_model(RunDirectory& directory, Checkpoint& state,
                           const TrainingListener& listener) {
  ScheduleState& schedule = state.schedule;
  if (schedule.best_step == 0 || directory.has_file(RunDirectory::kModel)) return;
  const bool is_recoverable = schedule.best_step == schedule.step;
  listener.on_message(std::format(
      "{} of step {} is missing; {}", RunDirectory::kModel, schedule.best_step,
      is_recoverable ? "restoring it from the checkpoint" : "the next validation replaces it"));
  if (is_recoverable)
    return directory.save_file(RunDirectory::kModel, serialize_model(state.model));
  schedule.best_score = {};
  schedule.best_step = schedule.last_validated_step = 0;
}

// Rank 0 loads or creates the checkpoint, and the other ranks receive it.
Checkpoint broadcast_initial_checkpoint(const TrainingJob& job, const TrainingListener& listener,
                                        std::optional<RunDirectory>& directory, bool is_resuming) {
  if (!directory)
    return deserialize_checkpoint(
        parse_safetensors(as_bytes(distributed::broadcast(std::string()))));
  if (!is_resuming && !job.force && directory->has_any_file()) {
    throw std::runtime_error(std::format(
        "{} already holds a run; pass {}--force to replace it",
        escape_for_terminal(job.output_directory),
        directory->has_file(RunDirectory::kCheckpoint) ? "--resume to continue it, or " : ""));
  }
  Checkpoint state =
      is_resuming ? load_checkpoint(directory->get_path(RunDirectory::kCheckpoint), job.overrides)
                  : create_initial_checkpoint(job.overrides, job.initial_model_path);
  recover_missing_model(*directory, state, listener);
  const int world_size = distributed::get_world_size();
  if (const int64_t batch_size = state.recipe->settings.batch_size; batch_size < world_size) {
    throw std::invalid_argument(
        std::format("--batch is the global batch size, and {} examples are too few for {} ranks",
                    batch_size, world_size));
  }
  if (world_size > 1) distributed::broadcast(serialize_checkpoint(state));
  return state;
}

}  // namespace

TrainingResult train(const TrainingJob& job, const TrainingListener& listener) {
  if (job.resume && job.force) throw std::invalid_argument("give --resume or --force, not both");
  std::optional<RunDirectory> directory;
  if (distributed::is_root_rank()) directory.emplace(job.output_directory);
  const bool is_resuming = distributed::broadcast(directory && job.resume &&
                                                  directory->has_file(RunDirectory::kCheckpoint));
  Checkpoint state = broadcast_initial_checkpoint(job, listener, directory, is_resuming);
  const TrainingData data = is_resuming ? prepare_resumed_data(job, listener, state)
                                        : prepare_new_data(job, listener, state);
  if (directory) {
    if (is_resuming) state.log_line_count = directory->truncate_log(state.log_line_count);
    if (!job.batch_directory.empty()) make_directories(job.batch_directory);
    for (const std::string& note : data.notes) listener.on_message(note);
    if (const int world_size = distributed::get_world_size(); world_size > 1) {
      listener.on_message(std::format("{} ranks share each batch of {}; rank 0 has --threads {}",
                                      world_size, state.recipe->settings.batch_size,
                                      job.thread_count));
    }
    if (is_resuming) {
      listener.on_message(
          std::format("resuming after step {}{}", state.schedule.step,
                      job.initial_model_path.empty() ? "" : ", so --init is not used"));
    }
  }
  listener.on_start();
  const TrainingListener silent_listener{listener.stop_requested};
  return Trainer(job, directory ? listener : silent_listener, directory, data, state).run();
}

}  // namespace patchcraft
