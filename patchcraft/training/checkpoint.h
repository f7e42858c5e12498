// The state that a run needs to resume bit for bit. Its file is a model file with extra entries.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "patchcraft/training/recipes/recipe.h"

namespace patchcraft {

struct DataRecord {
  // Dataset::compute_fingerprint() under RulesVersion::v1. A v2 run has a split file
  // (split_record.h) instead.
  uint64_t train_fingerprint = 0;
  uint64_t validation_fingerprint = 0;

  std::set<int64_t> unreadable_train_indices = {};
  std::set<int64_t> unreadable_validation_indices = {};

  int64_t count_unreadable_files() const {
    return std::ssize(unreadable_train_indices) + std::ssize(unreadable_validation_indices);
  }
};

// The rules by which a run labels and splits its data, replaces unreadable files and selects its
// best model. A run keeps the version that it began with.
enum class RulesVersion {
  v1 = 1,  // Holdout by path, replacement from either class, and plain accuracy.
  v2 = 2,  // Holdout by content, replacement from the same class, and balanced accuracy.
};

struct Checkpoint {
  std::unique_ptr<const Recipe> recipe;
  Model model = recipe->make_model();
  std::unique_ptr<Optimizer> optimizer = recipe->make_optimizer();
  ScheduleState schedule = {.learning_rate = recipe->settings.adam.learning_rate};
  DataRecord data = {};
  int64_t log_line_count = 0;
  RulesVersion rules_version = RulesVersion::v2;
};

// Step 0 of a new run. The weights are random if `initial_model_path` is empty.
Checkpoint create_initial_checkpoint(const RecipeOptions& overrides,
                                     const std::string& initial_model_path = "");

// Throws std::runtime_error, with the path and the cause, for an invalid file, and if `overrides`
// change a setting other than the run's length.
Checkpoint load_checkpoint(const std::string& path, const RecipeOptions& overrides = {});

// Throws if the state is inconsistent or out of range.
Checkpoint deserialize_checkpoint(const WeightFile& file);

// Returns the contents of a safetensors file. Throws if a tensor is not finite.
std::string serialize_checkpoint(const Checkpoint& checkpoint);

}  // namespace patchcraft
