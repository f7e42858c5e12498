#include "patchcraft/training/validation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <stdexcept>

#include "data/dataset/class_monitor.h"
#include "engine/distributed/process_group.h"
#include "kernels/formulas.h"
#include "patchcraft/evaluation/scoring.h"

namespace patchcraft {

std::optional<ValidationResult> validate_model(const Checkpoint& state, const Dataset& dataset,
                                               const TrainingJob& job,
                                               const TrainingListener& listener) {
  const ScoringJob scoring{.distortions = {DistortionChain("none")},
                           .options = {.views = 1,
                                       .seed = state.recipe->settings.seed,
                                       .backend = job.backend,
                                       .max_pixels = job.max_pixels},
                           .thread_count = job.thread_count,
                           .stop_requested = &listener.stop_requested};
  std::array<Score, 2> sums = {Score{0, 0}, Score{0, 0}};  // By label.
  std::array<double, 2> counts{};
  std::vector<UnreadableFile> unreadable_files;
  std::vector<int64_t> damaged_indices;
  int64_t done_count = 0;
  const auto add_result = [&](int64_t index, const std::vector<ImageResult>& results) {
    listener.on_progress("validating", ++done_count, dataset.size());
    const ImageResult& result = results.front();
    // An overflow is not skipped: it makes the loss NaN, which stops the run.
    if (!result.error.empty() && !result.has_overflowed)
      return unreadable_files.push_back({index, result.error});
    if (result.is_damaged) damaged_indices.push_back(index);
    const int label = dataset.samples[index].generated ? 1 : 0;
    ++counts[label];
    sums[label].accuracy += (result.logit > 0) == (label == 1) ? 1 : 0;
    sums[label].loss += kernels::compute_binary_cross_entropy<double>(result.logit, label);
  };
  score_dataset(state.model, dataset, scoring, add_result);
  if (distributed::broadcast(done_count) < dataset.size()) return std::nullopt;

  if (distributed::is_root_rank()) {
    ClassMonitor(dataset, "validate", job.max_pixels).check_failures(unreadable_files);
    if (counts[0] == 0 || counts[1] == 0)
      throw std::runtime_error("a whole class of the validation images could not be read");
  }
  const auto compute_mean = [&](double Score::* field) {
    if (state.rules_version == RulesVersion::v1)
      return (sums[0].*field + sums[1].*field) / (counts[0] + counts[1]);
    return (sums[0].*field / counts[0] + sums[1].*field / counts[1]) / 2;
  };
  const Score score{compute_mean(&Score::accuracy), compute_mean(&Score::loss)};
  return ValidationResult{distributed::broadcast(score), distributed::broadcast(unreadable_files),
                          damaged_indices};
}

ChanceComparison compare_with_chance(double balanced_accuracy, int64_t real_count,
                                     int64_t generated_count) {
  constexpr double kCriticalValue = 1.645;  // The 95th percentile of the normal distribution.
  constexpr double kUsefulAccuracy = 0.75;
  constexpr int64_t kMinClassSize = 5;  // For the normal approximation to hold.
  // The standard deviation of a random classifier's balanced accuracy, which is an upper bound for
  // that of any classifier.
  const double standard_deviation = 0.25 * std::sqrt(1 / static_cast<double>(real_count) +
                                                     1 / static_cast<double>(generated_count));
  const double margin = kCriticalValue * standard_deviation;
  if (balanced_accuracy - margin > 0.5) return {};

  const bool is_conclusive = std::min(real_count, generated_count) >= kMinClassSize &&
                             balanced_accuracy + margin < kUsefulAccuracy;
  const char* advice = "train for longer, or on more images";
  if (!is_conclusive) advice = "these are too few validation images to tell";
  if (balanced_accuracy + margin < 0.5) advice = "check the labels, which may be swapped";
  return {
      std::format("WARNING: {:.1f} % on {} real and {} generated images is {} chance; {}",
                  100 * balanced_accuracy, real_count, generated_count,
                  balanced_accuracy > 0.5 ? "not significantly above" : "no better than", advice),
      is_conclusive};
}

}  // namespace patchcraft
