// The size below which an image cannot be scored reliably.
#pragma once

#include <cstdint>
#include <format>
#include <string>

namespace patchcraft {

// The minimum width and height. In a smaller image, the sampled patches overlap so much that the
// model's two inputs, the mosaics of the poor-texture and rich-texture patches, are nearly equal.
inline constexpr int64_t kMinImageSize = 96;

inline bool is_too_small(int64_t width, int64_t height) {
  return width < kMinImageSize || height < kMinImageSize;
}

// Returns "" unless at least a tenth of the images are too small.
inline std::string format_small_image_warning(int64_t small_count, int64_t image_count) {
  if (small_count == 0 || 10 * small_count < image_count) return "";
  return std::format(
      "WARNING: {:.0f} % of the images are too small: their width or height is under {} pixels, so "
      "detect gives no verdict on them",
      100.0 * small_count / image_count, kMinImageSize);
}

}  // namespace patchcraft
