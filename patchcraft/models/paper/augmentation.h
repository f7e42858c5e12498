// Section 4.1 of the paper: data augmentation for training.
#pragma once

#include <cstdint>

#include "base/random.h"
#include "data/image/image.h"

namespace patchcraft {

// Each distortion has a probability, and a range from which its parameter is sampled uniformly. The
// defaults are those of the paper.
struct AugmentationConfig {
  double downsample_probability = 0.1;
  double downsample_min = 0.25;  // Scale factor.
  double downsample_max = 0.5;
  double blur_probability = 0.1;
  double blur_min = 0;  // Standard deviation of the Gaussian kernel, in pixels.
  double blur_max = 1;
  double jpeg_probability = 0.1;
  int64_t jpeg_min = 70;  // Quality.
  int64_t jpeg_max = 100;
};

// Returns an integer in [jpeg_min, jpeg_max].
int sample_jpeg_quality(const AugmentationConfig& config, Random& random);

// Drops the alpha channel, and then downsamples, blurs and compresses, each with its probability.
// The paper specifies neither this order nor the resampling filter, which is bilinear here.
Image augment_image(Image image, const AugmentationConfig& config, Random& random);

}  // namespace patchcraft
