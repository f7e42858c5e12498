#include "data/dataset/duplicates.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "data/image/distortions.h"

namespace patchcraft {
namespace {

// The threshold is relative to the contrast, because otherwise any two nearly uniform images of
// equal brightness would be similar.
bool are_similar(const ImageFingerprint& a, const ImageFingerprint& b,
                 DuplicateTolerance tolerance) {
  if (std::popcount(a.average_hash ^ b.average_hash) > tolerance.max_bit_distance ||
      std::abs(a.aspect_ratio / b.aspect_ratio - 1) > 0.03)
    return false;
  int difference = 0;
  for (size_t i = 0; i < a.thumbnail.size(); ++i)
    difference += std::abs(a.thumbnail[i] - b.thumbnail[i]);
  return difference < tolerance.max_relative_difference * std::min(a.contrast, b.contrast);
}

// Union-find. The root of a set is its smallest member.
class DisjointSets {
 public:
  explicit DisjointSets(int64_t count) : parents_(count) { std::ranges::iota(parents_, 0); }

  int64_t find_root(int64_t i) {
    while (parents_[i] != i) i = parents_[i] = parents_[parents_[i]];
    return i;
  }

  void merge(int64_t a, int64_t b) {
    const auto [min_root, max_root] = std::minmax({find_root(a), find_root(b)});
    parents_[max_root] = min_root;
  }

 private:
  std::vector<int64_t> parents_;
};

}  // namespace

ImageFingerprint::ImageFingerprint(Image image)
    : pixel_hash(XXH64(image.pixel(0), image.bytes().size(), image.width())),
      aspect_ratio(static_cast<float>(image.width()) / static_cast<float>(image.height())) {
  const int64_t width = image.width();  // The height is resized first, which is faster.
  const Image resized =
      resize_image(resize_image(remove_alpha(std::move(image)), width, 16), 16, 16);
  std::array<int, 64> block_sums{};
  for (int i = 0; i < 256; ++i) {
    const uint8_t* rgb = resized.pixel(i / 16, i % 16);
    thumbnail[i] = (rgb[0] + 2 * rgb[1] + rgb[2] + 2) / 4;
    block_sums[i / 32 * 8 + i % 16 / 2] += thumbnail[i];
  }
  const float mean = std::accumulate(thumbnail.begin(), thumbnail.end(), 0.0F) / 256;
  for (const uint8_t luma : thumbnail) contrast += std::abs(luma - mean);
  for (const int block_sum : block_sums)
    average_hash = average_hash << 1 | (block_sum > 4 * mean ? 1 : 0);
}

std::vector<DuplicateGroup> find_duplicates(std::span<const ImageFingerprint> fingerprints,
                                            DuplicateTolerance tolerance) {
  const int64_t count = std::ssize(fingerprints);
  DisjointSets sets(count);
  // Sorts by a key, and compares each image with the `window_size` images before it.
  const auto merge_neighbors = [&](const auto& get_sort_key, int64_t window_size,
                                   const auto& is_match) {
    std::vector<std::pair<uint64_t, int64_t>> order;
    for (int64_t i = 0; i < count; ++i) order.emplace_back(get_sort_key(fingerprints[i]), i);
    std::ranges::sort(order);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = std::max<int64_t>(i - window_size, 0); j < i; ++j) {
        if (is_match(fingerprints[order[i].second], fingerprints[order[j].second]))
          sets.merge(order[i].second, order[j].second);
      }
    }
  };
  const auto are_identical = [](const auto& a, const auto& b) {
    return a.pixel_hash == b.pixel_hash;
  };
  const auto is_similar = [&](const auto& a, const auto& b) {
    return are_similar(a, b, tolerance);
  };
  merge_neighbors([](const auto& image) { return image.pixel_hash; }, 1, are_identical);
  // A constant key keeps the input order, in which a video's frames are adjacent.
  merge_neighbors([](const auto& /*image*/) { return 0; }, 16, is_similar);
  // Similar images differ in few bits of the hash, so under some rotation they share the leading
  // bits and sort next to each other.
  for (int rotation = 0; rotation < 64; rotation += 16) {
    const auto rotate = [&](const auto& image) { return std::rotl(image.average_hash, rotation); };
    merge_neighbors(rotate, 16, is_similar);
  }

  std::map<int64_t, DuplicateGroup> groups_by_root;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t root = sets.find_root(i);
    if (root == i) continue;
    DuplicateGroup& group =
        groups_by_root.try_emplace(root, DuplicateGroup{{root}, true}).first->second;
    group.members.push_back(i);
    group.is_identical &= are_identical(fingerprints[root], fingerprints[i]);
  }
  return groups_by_root | std::views::values | std::ranges::to<std::vector>();
}

}  // namespace patchcraft
