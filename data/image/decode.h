// Decodes and encodes image files. The format is detected from the content, not from the file name.
// Pixels are returned as stored, without rotation, gamma correction or color management.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/image/file_header.h"
#include "data/image/image.h"
#include "data/image/memory_budget.h"
#include "data/image/metadata/declared_source.h"

namespace patchcraft {

inline constexpr int64_t kDefaultMaxPixels = 250'000'000;

struct DecodeLimits {
  // A larger image is rejected after reading its header.
  int64_t max_pixels = kDefaultMaxPixels;

  // If not null, the decoder grows it before each large allocation.
  MemoryBudget::Reservation* reservation = nullptr;

  // The maximum number of threads that a decoder may use.
  int thread_count = 1;

  // If false, no time is spent on DecodedImage::declared_source, which stays empty.
  bool reads_declared_source = false;
};

struct DecodedImage {
  Image image;
  std::string format = {};  // "jpeg", "png" and so on.
  std::string note = {};    // What was skipped or repaired, such as an animation's later frames.
  bool is_damaged = false;  // The file is corrupt but decodable, and `note` describes the damage.
  Orientation orientation = {};  // From the file's metadata; not yet applied to `image`.
  DeclaredSource declared_source = {};
};

// These throw std::runtime_error, with the cause, for input that is not a readable image.
DecodedImage decode_image(std::span<const uint8_t> bytes, const DecodeLimits& limits = {});
DecodedImage read_image(const std::string& path, const DecodeLimits& limits = {});

// Reads only the metadata. Throws std::runtime_error if this build does not read the format.
DeclaredSource read_declared_source(std::span<const uint8_t> bytes);

// The formats that this build reads.
std::vector<std::string_view> list_readable_formats();

std::string encode_png(const Image& image);

// These are lossy and take RGB without alpha. encode_webp exists only if PATCHCRAFT_HAS_WEBP.
std::string encode_jpeg(const Image& image, int quality);
std::string encode_webp(const Image& image, int quality);

}  // namespace patchcraft
