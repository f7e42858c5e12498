// Finds images that occur more than once in a data set, also after resizing or compression.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "data/image/image.h"

namespace patchcraft {

struct ImageFingerprint {
  explicit ImageFingerprint(Image image);

  uint64_t pixel_hash;
  std::array<uint8_t, 256> thumbnail;  // Grayscale, 16 x 16.
  uint64_t average_hash = 0;           // One bit per 2 x 2 block: whether it is above the mean.
  float contrast = 0;                  // The sum of |pixel - mean| over the thumbnail.
  float aspect_ratio;
};

struct DuplicateGroup {
  std::vector<int64_t> members;  // Two or more indices, ascending.
  bool is_identical;             // Whether all have the same pixels.
};

// The maximum difference between two similar images.
struct DuplicateTolerance {
  int max_bit_distance;            // The Hamming distance of the average hashes.
  double max_relative_difference;  // Of the thumbnails, as a fraction of the lower contrast.
};

// Matches copies that were resized or recompressed.
inline constexpr DuplicateTolerance kCopyTolerance = {8, 0.04};

// Also matches slightly shifted or retouched images, such as adjacent frames of a video.
inline constexpr DuplicateTolerance kNearDuplicateTolerance = {14, 0.3};

// Finds all identical images and most similar ones, in O(n log n) time.
std::vector<DuplicateGroup> find_duplicates(std::span<const ImageFingerprint> fingerprints,
                                            DuplicateTolerance tolerance = kCopyTolerance);

}  // namespace patchcraft
