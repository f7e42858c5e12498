#include "patchcraft/training/loop.h"

namespace patchcraft {

void TrainingLoop::run(TrainingHooks& hooks, const std::atomic<bool>& stop_requested) const {
  try {
    while (!schedule.is_finished() && !shard.all_reduce_or(stop_requested)) {
      if (!schedule.needs_validation()) {
        run_step(hooks);
      } else if (const std::optional<Score> score = hooks.run_validation()) {
        hooks.after_validation(*score, schedule.record_validation(*score));
      }
    }
  } catch (const LoaderStopped&) {  // The interrupted step has not changed any state.
  }
}

void TrainingLoop::run_step(TrainingHooks& hooks) const {
  const LoadedBatch loaded = load_batch();
  const Batch batch = loaded.batch.to(backend.device);

  hooks.before_forward();
  const LossAndGradients result = compute_loss_and_gradients(
      network, backend,
      [&](const Context& context) { return compute_loss(context, network, batch); });
  reduce_gradients(result, batch.labels.size());

  hooks.before_update();
  const double learning_rate = schedule.get_learning_rate();
  optimizer.set_learning_rate(learning_rate);
  optimizer.step(network.parameters(), result.gradients);
  schedule.record_step(loaded.end_position);
  hooks.after_step(result.loss, learning_rate);
}

}  // namespace patchcraft
