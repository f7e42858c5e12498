// Fits a model's probability and decision thresholds to labelled scores.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "patchcraft/evaluation/metrics.h"
#include "patchcraft/models/model.h"

namespace patchcraft {

struct ErrorRates {
  double false_positive_rate = 0.05;  // Real images classified as generated.
  double false_negative_rate = 0.05;  // Generated images classified as real.
};

struct CalibrationFit {
  Calibration calibration;
  std::vector<std::string> warnings;  // For each class with too few images for its error rate.
};

// The probability is fitted to the weighted logits of all distortions, and the thresholds keep the
// error rates at most `rates` under each distortion. Throws if a distortion lacks a class, or if
// the fitted probability does not increase with the logit.
CalibrationFit fit_calibration(std::span<const std::vector<LabelledScore>> scores_by_distortion,
                               const ErrorRates& rates);

}  // namespace patchcraft
