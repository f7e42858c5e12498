#include "patchcraft/models/patch_positions.h"

#include <algorithm>

namespace patchcraft {
namespace {

bool is_opaque(const uint8_t* rgba) {
  return rgba[3] >= 128;
}

}  // namespace

bool has_opaque_pixels(const Image& image, int64_t min_count) {
  if (!image.has_alpha()) return image.width() * image.height() >= min_count;
  int64_t opaque_count = 0;
  for (int64_t y = 0; y < image.height() && opaque_count < min_count; ++y) {
    const uint8_t* rgba = image.pixel(y);
    for (int64_t x = 0; x < image.width(); ++x) opaque_count += is_opaque(rgba + 4 * x) ? 1 : 0;
  }
  return opaque_count >= min_count;
}

PatchPositions::PatchPositions(const Image& image, int64_t patch_width, int64_t patch_height) {
  const int64_t width = image.width();
  if (width < patch_width || image.height() < patch_height) return;
  if (has_opaque_pixels(image, width * image.height())) {
    for (int64_t y = 0; y + patch_height <= image.height(); ++y)
      add_segment({0, y}, width - patch_width + 1);
    return;
  }

  // opaque_heights[x] counts the consecutive opaque pixels in column x that end at row y. A patch
  // fits wherever patch_width adjacent counts reach patch_height. The last element is a sentinel.
  std::vector<int64_t> opaque_heights(width + 1);
  for (int64_t y = 0; y < image.height(); ++y) {
    const uint8_t* rgba = image.pixel(y);
    for (int64_t x = 0; x < width; ++x)
      opaque_heights[x] = is_opaque(rgba + 4 * x) ? opaque_heights[x] + 1 : 0;
    for (int64_t x = 0, left = 0; x <= width; ++x) {
      if (opaque_heights[x] >= patch_height) continue;
      if (x - left >= patch_width)
        add_segment({left, y - patch_height + 1}, x - left - patch_width + 1);
      left = x + 1;
    }
  }
}

void PatchPositions::add_segment(Position start, int64_t length) {
  segments_.push_back({size_, start});
  size_ += length;
}

Position PatchPositions::at(int64_t index) const {
  const Segment& segment =
      *std::prev(std::ranges::upper_bound(segments_, index, {}, &Segment::first_index));
  return {segment.start.x + index - segment.first_index, segment.start.y};
}

}  // namespace patchcraft
