#pragma once

#include "engine/optimizers/optimizer.h"

namespace patchcraft {

using kernels::MuonSettings;

// Muon (Jordan et al., 2024) orthogonalizes the momentum matrix, so that all singular values of the
// update are close to 1. It views an f32 weight [rows, ...] as a matrix, and rejects vectors: use
// Adam for biases and BatchNorm parameters.
class Muon : public SlotOptimizer {
 public:
  explicit Muon(const MuonSettings& settings = {})
      : SlotOptimizer({.name = "muon", .slot_names = {"momentum"}, .min_rank = 2}),
        settings_(settings) {}

  void step(const NamedTensors& parameters, const NamedTensors& gradients) override {
    const auto make_step = [&](int64_t) { return kernels::MuonStep{settings_}; };
    dispatch_step(&KernelTable::muon, make_step, parameters, gradients);
  }

  void set_learning_rate(double learning_rate) override { settings_.learning_rate = learning_rate; }

 private:
  MuonSettings settings_;
};

}  // namespace patchcraft
