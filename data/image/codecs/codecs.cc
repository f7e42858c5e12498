#include "data/image/codecs/codecs.h"

#include <algorithm>
#include <format>
#include <stdexcept>

namespace patchcraft::codecs {

int64_t get_padded_pixel_limit(const DecodeLimits& limits) {
  return std::min(limits.max_pixels, kMaxDimension * kMaxDimension) + (1 << 20);
}

void check_size_and_reserve(int64_t width, int64_t height, int bytes_per_pixel,
                            const DecodeLimits& limits) {
  if (width < 1 || height < 1)
    throw std::runtime_error(std::format("the image size {}x{} is invalid", width, height));
  if (width > limits.max_pixels / height) {
    throw std::runtime_error(std::format("{}x{} is over the limit of {} pixels (--max-pixels)",
                                         width, height, limits.max_pixels));
  }
  if (std::max(width, height) > kMaxDimension) {
    throw std::runtime_error(std::format("{}x{} is over the limit of {} for width and height",
                                         width, height, kMaxDimension));
  }
  if (limits.reservation != nullptr) limits.reservation->grow(width * height * bytes_per_pixel);
}

void unpremultiply_alpha(Image& image) {
  const std::span<uint8_t> bytes = image.bytes();
  for (size_t pixel = 0; pixel < bytes.size(); pixel += 4) {
    const int alpha = bytes[pixel + 3];
    if (alpha == 0 || alpha == 255) continue;
    for (uint8_t& value : bytes.subspan(pixel, 3)) value = std::min(value * 255 / alpha, 255);
  }
}

size_t ByteReader::read(void* destination, size_t count) {
  const Bytes remaining = bytes.subspan(std::min(position, bytes.size()));
  count = std::min(count, remaining.size());
  std::copy_n(remaining.data(), count, static_cast<uint8_t*>(destination));
  position += count;
  return count;
}

}  // namespace patchcraft::codecs
