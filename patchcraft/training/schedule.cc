#include "patchcraft/training/schedule.h"

#include <utility>

namespace patchcraft {

int64_t Schedule::count_remaining_steps() const {
  if (settings_.step_count > 0) return settings_.step_count - state_.step;
  return count_steps_until_epoch(settings_.epoch_count > 0 ? settings_.epoch_count
                                                           : state_.position / epoch_size_ + 1);
}

double Schedule::get_epoch() const {
  return static_cast<double>(state_.position) / static_cast<double>(epoch_size_);
}

bool Schedule::has_reached_last_step() const {
  return has_fixed_length() ? count_remaining_steps() <= 0 : state_.min_lr_reached;
}

bool Schedule::needs_validation() const {
  return state_.is_validation_due ||
         (has_reached_last_step() && state_.last_validated_step != state_.step);
}

void Schedule::record_step(int64_t end_position) {
  const bool has_epoch_ended = end_position / epoch_size_ > state_.position / epoch_size_;
  ++state_.step;
  state_.position = end_position;
  state_.is_validation_due = (has_epoch_ended || !validates_at_epoch_end()) &&
                             state_.step - state_.last_due_step >= settings_.validation_interval;
  if (state_.is_validation_due) state_.last_due_step = state_.step;
}

bool Schedule::record_validation(const Score& score) {
  state_.last_validated_step = state_.step;
  // The extra validation after the last step does not change the learning rate, so a run that is
  // extended with --resume equals an uninterrupted one.
  if (std::exchange(state_.is_validation_due, false)) update_learning_rate(score);
  if (!score.is_better_than(state_.best_score)) return false;
  state_.best_score = score;
  state_.best_step = state_.step;
  return true;
}

}  // namespace patchcraft
