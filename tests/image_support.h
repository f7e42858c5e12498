// Test helpers for images.
#pragma once

#include "base/text.h"
#include "data/image/image.h"
#include "tests/support.h"

namespace patchcraft::tests {

// Sets each byte to get_value(x, y, channel).
template <typename Function>
void fill_pixels(Image& image, const Function& get_value) {
  for (int64_t y = 0; y < image.height(); ++y) {
    for (int64_t x = 0; x < image.width(); ++x) {
      for (int64_t c = 0; c < image.channels(); ++c) image.pixel(y, x)[c] = get_value(x, y, c);
    }
  }
}

// Opaque uniform noise.
inline Image make_random_image(int64_t width, int64_t height, uint64_t seed,
                               bool has_alpha = false) {
  Image image(width, height, has_alpha);
  Random random(seed);
  fill_pixels(image, [&](int64_t, int64_t, int64_t channel) {
    return channel == 3 ? 255 : random.sample_uniform_int(256);
  });
  return image;
}

inline bool has_same_pixels(const Image& a, const Image& b) {
  return a.width() == b.width() && a.height() == b.height() &&
         as_text(a.bytes()) == as_text(b.bytes());
}

}  // namespace patchcraft::tests
