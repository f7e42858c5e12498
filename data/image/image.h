#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"

namespace patchcraft {

// 8-bit pixels in row-major order: RGB, or RGBA with straight (not premultiplied) alpha.
class Image {
 public:
  Image() = default;

  // The pixels are uninitialized.
  Image(int64_t width, int64_t height, bool has_alpha = false)
      : width_(width),
        height_(height),
        channels_(has_alpha ? 4 : 3),
        pixels_(height * row_size()) {}

  int64_t width() const { return width_; }
  int64_t height() const { return height_; }
  int64_t channels() const { return channels_; }
  int64_t row_size() const { return width_ * channels_; }  // In bytes.
  bool has_alpha() const { return channels_ == 4; }

  uint8_t* pixel(int64_t y, int64_t x = 0) { return pixels_.data() + (y * width_ + x) * channels_; }
  const uint8_t* pixel(int64_t y, int64_t x = 0) const {
    return pixels_.data() + (y * width_ + x) * channels_;
  }

  std::span<uint8_t> bytes() { return {pixels_.data(), pixels_.size()}; }
  std::span<const uint8_t> bytes() const { return {pixels_.data(), pixels_.size()}; }

 private:
  int64_t width_ = 0;
  int64_t height_ = 0;
  int64_t channels_ = 3;
  Buffer pixels_;
};

}  // namespace patchcraft
