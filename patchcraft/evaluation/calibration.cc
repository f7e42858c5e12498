#include "patchcraft/evaluation/calibration.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <stdexcept>
#include <utility>

#include "data/dataset/label_names.h"
#include "patchcraft/evaluation/logistic_regression.h"

namespace patchcraft {
namespace {

// The scores of one class in descending order. Generated images' logits are negated, so that in
// both classes a higher score is a worse error.
class ClassScores {
 public:
  ClassScores(const std::vector<LabelledScore>& scores, bool generated) {
    double squared_weight_sum = 0;
    for (const LabelledScore& image : scores) {
      if (image.generated != generated) continue;
      weighted_scores_.emplace_back(generated ? -image.score : image.score, image.weight);
      total_weight_ += image.weight;
      squared_weight_sum += image.weight * image.weight;
    }
    if (weighted_scores_.empty()) {
      throw std::runtime_error(std::format("no {} image could be used; both classes are needed",
                                           get_class_name(generated)));
    }
    std::ranges::sort(weighted_scores_, std::greater());
    effective_count_ = total_weight_ * total_weight_ / squared_weight_sum;
  }

  // Kish's effective sample size.
  double get_effective_count() const { return effective_count_; }

  // With k of n images above a threshold, a new image is above it with probability
  // (k + 1) / (n + 1). That is at most error_rate when
  // k / n <= error_rate - (1 - error_rate) / n.
  double find_threshold(double error_rate) const {
    const double max_weight =
        (error_rate - (1 - error_rate) / effective_count_ + 1e-12) * total_weight_;
    double weight_above = 0;
    for (const auto& [score, weight] : weighted_scores_) {
      if ((weight_above += weight) > max_weight) return score;
    }
    return weighted_scores_.back().first;
  }

 private:
  std::vector<std::pair<double, double>> weighted_scores_;  // (score, weight)
  double total_weight_ = 0;
  double effective_count_ = 0;
};

// Platt scaling: logistic regression on the logit. The targets are smoothed, so that the scale is
// finite even if the classes are separable.
Calibration fit_platt_scaling(const std::vector<LabelledScore>& scores, double real_count,
                              double generated_count) {
  std::vector<Observation> observations;
  for (const LabelledScore& image : scores) {
    const double target =
        image.generated ? (generated_count + 1) / (generated_count + 2) : 1 / (real_count + 2);
    observations.push_back({{image.score}, target, image.weight});
  }
  const LinearFit fit = fit_logistic_regression(observations, /*penalty=*/0);
  return {.scale = fit.weights.front(), .offset = fit.bias};
}

void warn_if_too_few_images(double count, double error_rate, const char* class_name,
                            const char* rate_name, std::vector<std::string>& warnings) {
  const double required_count = std::ceil(1 / error_rate - 1 - 1e-9);
  if (count + 1e-6 >= required_count) return;
  warnings.push_back(std::format(
      "too few {} images for a {} rate of {:g} %: it needs at least {:.0f}, and the effective "
      "count with equal weight per source is {:.0f}. On new images expect up to {:.2g} %",
      class_name, rate_name, 100 * error_rate, required_count, std::floor(count + 1e-6),
      100 / (count + 1)));
}

}  // namespace

CalibrationFit fit_calibration(std::span<const std::vector<LabelledScore>> scores_by_distortion,
                               const ErrorRates& rates) {
  std::vector<LabelledScore> pooled_scores;
  double lower_threshold = HUGE_VAL;
  double upper_threshold = -HUGE_VAL;
  double real_count = HUGE_VAL;
  double generated_count = HUGE_VAL;
  for (const std::vector<LabelledScore>& scores : scores_by_distortion) {
    const ClassScores real(scores, false);
    const ClassScores generated(scores, true);
    upper_threshold = std::max(upper_threshold, real.find_threshold(rates.false_positive_rate));
    lower_threshold =
        std::min(lower_threshold, -generated.find_threshold(rates.false_negative_rate));
    real_count = std::min(real_count, real.get_effective_count());
    generated_count = std::min(generated_count, generated.get_effective_count());
    pooled_scores.append_range(scores);
  }

  CalibrationFit fit{fit_platt_scaling(pooled_scores, real_count, generated_count), {}};
  Calibration& calibration = fit.calibration;
  if (!(calibration.scale > 1e-9)) {
    throw std::runtime_error(
        "on these images the model does no better than chance, so it cannot be calibrated; check "
        "the labels");
  }
  // The inconclusive interval includes probability 0.5, so no verdict contradicts its probability.
  const double even_odds_logit = -calibration.offset / calibration.scale;
  calibration.lower_threshold = std::min(lower_threshold, even_odds_logit);
  calibration.upper_threshold = std::max(upper_threshold, even_odds_logit);
  warn_if_too_few_images(real_count, rates.false_positive_rate, "real", "false-alarm",
                         fit.warnings);
  warn_if_too_few_images(generated_count, rates.false_negative_rate, "generated", "miss",
                         fit.warnings);
  return fit;
}

}  // namespace patchcraft
