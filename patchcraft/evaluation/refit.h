// Refits a network's linear head to image-level features. The other layers do not change.
//
// Per-patch training favours features with a high per-patch signal-to-noise ratio. Averaging over
// patches reduces the noise of weak features, so their optimal weights are larger for a whole image
// than for a patch.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset/dataset.h"
#include "patchcraft/models/model.h"

namespace patchcraft {

// Keeps at most `max_count` randomly chosen images of each class of each source.
void subsample_sources(Dataset& dataset, int64_t max_count, uint64_t seed);

// The head's input for one image under one distortion.
struct LabelledFeatures {
  std::vector<double> features;
  bool generated;
};

// Throws unless each class has at least as many images as the head has weights. Fewer images are
// linearly separable whatever their labels, so the head would overfit.
void check_refit_image_counts(const Model& model, int64_t real_count, int64_t generated_count);

// Runs logistic regression with equal total weight for both classes, which must both be present.
// Removes the calibration of `model`. Returns the balanced accuracy on `examples`.
double refit_head(Model& model, std::vector<LabelledFeatures> examples, int64_t distortion_count);

}  // namespace patchcraft
