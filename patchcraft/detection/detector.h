// Converts logits to a verdict, for the Detector of patchcraft.h, evaluation and attribution.
#pragma once

#include <optional>
#include <span>

#include "patchcraft/detection/preprocessing.h"
#include "patchcraft/patchcraft.h"

namespace patchcraft {

// Compares the mean of the views' logits with the calibration's thresholds. Without a calibration,
// the verdict is inconclusive unless all logits have the same sign.
Detection classify_logits(std::span<const double> logits,
                          const std::optional<Calibration>& calibration);

// As classify_logits(), but inconclusive if `sampled` has an abstention reason. `logits` has one
// value per view of `sampled`.
Detection make_detection(const SampledViews& sampled, std::span<const double> logits,
                         const std::optional<Calibration>& calibration);

// Sets the file format of `detection`, and appends the decoder's note to its reason.
void add_file_metadata(const DecodedImage& decoded, Detection& detection);

}  // namespace patchcraft
