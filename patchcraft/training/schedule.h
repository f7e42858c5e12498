// Decides the learning rate, when to validate, which model is the best, and when to stop.
#pragma once

#include <cstdint>

namespace patchcraft {

struct Score {
  double accuracy = -1;
  double loss = 0;

  bool is_better_than(const Score& other) const {
    return accuracy > other.accuracy || (accuracy == other.accuracy && loss < other.loss);
  }
};

// The progress of a run, as a checkpoint stores it.
struct ScheduleState {
  int64_t step = 0;
  int64_t position = 0;      // The number of samples that the loader has drawn, even if unreadable.
  double learning_rate = 0;  // The base rate, which a schedule may scale for each step.

  bool is_validation_due = false;
  int64_t last_due_step = 0;        // The step of the latest periodic validation.
  int64_t last_validated_step = 0;  // Exceeds `last_due_step` after the final validation.
  Score best_score = {};
  int64_t best_step = 0;

  // For a schedule that reduces the learning rate on a plateau.
  double plateau_best_accuracy = -1;
  int64_t plateau_validation_count = 0;  // Validations since the last improvement or reduction.
  int64_t lr_reduction_count = 0;
  bool min_lr_reached = false;
};

struct ScheduleSettings {
  // At most one is positive. If both are 0, the run ends with ScheduleState::min_lr_reached.
  int64_t step_count = 0;
  int64_t epoch_count = 0;

  int64_t validation_interval = 200;  // In steps.
};

// Reads and updates a ScheduleState, and has no state of its own. Each recipe has a subclass.
class Schedule {
 public:
  // `state` must outlive the schedule. `epoch_size` is the number of training images.
  Schedule(ScheduleState& state, const ScheduleSettings& settings, int64_t epoch_size)
      : state_(state), settings_(settings), epoch_size_(epoch_size) {}
  virtual ~Schedule() = default;

  // Returns the learning rate of the next step.
  virtual double get_learning_rate() const = 0;

  // Zero or negative once `epoch_count` epochs are complete.
  virtual int64_t count_steps_until_epoch(int64_t epoch_count) const = 0;

  bool has_fixed_length() const { return settings_.step_count > 0 || settings_.epoch_count > 0; }

  // Counts the steps until the end of the run or, without a fixed length, of the current epoch.
  int64_t count_remaining_steps() const;

  double get_epoch() const;
  bool needs_validation() const;

  // True after the last step and its validation.
  bool is_finished() const { return has_reached_last_step() && !needs_validation(); }

  // `end_position` is the loader's position after the step's batch.
  void record_step(int64_t end_position);

  // Returns whether `score` is the best so far.
  bool record_validation(const Score& score);

 protected:
  // If true, a validation that is due is postponed to the end of the epoch.
  virtual bool validates_at_epoch_end() const { return false; }

  // Called after each periodic validation.
  virtual void update_learning_rate(const Score& /*score*/) {}

  ScheduleState& state_;
  ScheduleSettings settings_;
  int64_t epoch_size_;

 private:
  bool has_reached_last_step() const;
};

}  // namespace patchcraft
