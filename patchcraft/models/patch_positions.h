// The positions at which a patch can be sampled from an image that may have transparent pixels.
#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "data/image/image.h"

namespace patchcraft {

struct Position {
  int64_t x;
  int64_t y;
};

// A pixel is opaque if its alpha is at least 128. The threshold is not 255 because some generators
// store metadata in the lowest bit of the alpha channel.
bool has_opaque_pixels(const Image& image, int64_t min_count);

// The top left corners of all patches that contain only opaque pixels, in row-major order.
class PatchPositions {
 public:
  PatchPositions(const Image& image, int64_t patch_width, int64_t patch_height);

  int64_t size() const { return size_; }

  // `index` is in [0, size()).
  Position at(int64_t index) const;

  // Requires size() > 0.
  Position sample_uniform(Random& random) const { return at(random.sample_uniform_int(size_)); }

 private:
  // Consecutive positions in one row: a run-length encoding.
  struct Segment {
    int64_t first_index;
    Position start;
  };

  void add_segment(Position start, int64_t length);

  std::vector<Segment> segments_;
  int64_t size_ = 0;
};

}  // namespace patchcraft
