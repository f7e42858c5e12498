// Scores a model on the validation images, and tests whether its accuracy is above chance.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "patchcraft/training/trainer.h"

namespace patchcraft {

struct ValidationResult {
  Score score;  // Over the readable files, with equal class weights except in RulesVersion::v1.
  std::vector<UnreadableFile> unreadable_files;
  std::vector<int64_t> damaged_indices;  // Of files that are corrupt but decodable. On rank 0 only.
};

// Scores one view per image, as the paper's evaluation does. Returns nothing if a stop request
// interrupts it, and throws if a class is unreadable. All ranks call it together.
std::optional<ValidationResult> validate_model(const Checkpoint& state, const Dataset& dataset,
                                               const TrainingJob& job,
                                               const TrainingListener& listener);

struct ChanceComparison {
  std::string warning = {};    // Empty if the accuracy is significantly above 50 %.
  bool is_conclusive = false;  // True if there is a warning and 75 % accuracy is ruled out too.
};

// One-sided tests at the 5 % level. The counts are those of the readable validation images.
ChanceComparison compare_with_chance(double balanced_accuracy, int64_t real_count,
                                     int64_t generated_count);

}  // namespace patchcraft
