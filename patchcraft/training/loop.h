// The training loop. It depends on no recipe, architecture, file or communication library.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "engine/optimizers/optimizer.h"
#include "layers/gradients.h"
#include "patchcraft/training/batch_source.h"
#include "patchcraft/training/schedule.h"

namespace patchcraft {

class TrainingHooks {
 public:
  virtual ~TrainingHooks() = default;

  // Scores the current weights. Returns nothing if a stop request interrupts it.
  virtual std::optional<Score> run_validation() = 0;

  virtual void after_validation(const Score& /*score*/, bool /*is_best*/) {}
  virtual void before_forward() {}
  virtual void before_update() {}

  // On a GPU the step is only queued, and reading `loss` waits for it.
  virtual void after_step(const Tensor& /*loss*/, double /*learning_rate*/) {}
};

// Replaces the loss and the gradients, in place, by their mean over the examples of all shards.
using GradientReduction = std::function<void(const LossAndGradients&, int64_t local_batch_size)>;

struct TrainingLoop {
  const Architecture& network;
  Optimizer& optimizer;
  Schedule& schedule;
  BatchSource load_batch;
  Backend backend = {};
  Shard shard = {};
  GradientReduction reduce_gradients = [](const auto&...) {};

  // Returns when the schedule is finished, or when `stop_requested` is true on any shard.
  void run(TrainingHooks& hooks, const std::atomic<bool>& stop_requested) const;

 private:
  void run_step(TrainingHooks& hooks) const;
};

}  // namespace patchcraft
