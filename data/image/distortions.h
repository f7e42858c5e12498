// Resizing, blurring and JPEG compression. Each takes RGB without alpha. The results equal those of
// Pillow or SciPy byte for byte, because the published benchmarks use those libraries.
#pragma once

#include <cstdint>

#include "data/image/image.h"

namespace patchcraft {

Image copy_image(const Image& image);
Image remove_alpha(Image image);

enum class Resampling { bilinear, lanczos };

// Pillow's Image.resize, which widens the filter when it downsamples (antialiasing).
Image resize_image(const Image& image, int64_t width, int64_t height,
                   Resampling filter = Resampling::bilinear);

// Multiplies width and height by `ratio`, rounding down to at least 1. The filter is bilinear.
Image scale_image(const Image& image, double ratio);

// SciPy's gaussian_filter on each channel, as uint8. `sigma` must be in [0, 15].
Image apply_gaussian_blur(const Image& image, double sigma);

// Encodes with libjpeg's defaults (4:2:0 chroma subsampling) at `quality`, and decodes the result.
Image apply_jpeg_compression(const Image& image, int quality);

}  // namespace patchcraft
