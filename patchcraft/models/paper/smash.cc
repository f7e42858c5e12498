#include "patchcraft/models/paper/smash.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace patchcraft {
namespace {

// Compilers vectorize this loop to one instruction per 16 bytes.
int sum_absolute_differences(const uint8_t* left, const uint8_t* right, int64_t count) {
  int sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::abs(left[i] - right[i]);
  return sum;
}

}  // namespace

int64_t compute_texture_diversity(const uint8_t* rgb, int64_t size) {
  // In the flattened patch, the neighbours in each direction are a constant byte offset apart.
  const int64_t row_size = 3 * size;
  int64_t sum = 0;
  for (const int64_t offset : {int64_t{3}, row_size, row_size + 3, row_size - 3})
    sum += sum_absolute_differences(rgb, rgb + offset, size * row_size - offset);

  // Subtract the pairs that wrap around: the last pixel of row y with the first pixel of row y
  // (counter-diagonal), y + 1 (horizontal) and y + 2 (diagonal).
  for (int64_t y = 0; y < size; ++y) {
    const uint8_t* last_pixel = rgb + (y + 1) * row_size - 3;
    for (int64_t row = y; row < std::min(y + 3, size); ++row)
      sum -= sum_absolute_differences(last_pixel, rgb + row * row_size, 3);
  }
  return sum;
}

void copy_patch(const Image& source, Position source_position, int64_t size, Image& target,
                Position target_position) {
  for (int64_t y = 0; y < size; ++y) {
    const uint8_t* input = source.pixel(source_position.y + y, source_position.x);
    uint8_t* output = target.pixel(target_position.y + y, target_position.x);
    if (source.has_alpha()) {
      for (int64_t x = 0; x < size; ++x) std::copy_n(input + 4 * x, 3, output + 3 * x);
    } else {
      std::copy_n(input, 3 * size, output);
    }
  }
}

std::vector<Patch> sample_patches(const Image& image, const PatchPositions& positions,
                                  int64_t patch_size, int64_t count, Random random) {
  std::vector<Patch> patches(count);
  Image pixels(patch_size, patch_size);
  for (Patch& patch : patches) {
    patch.position = positions.sample_uniform(random);
    copy_patch(image, patch.position, patch_size, pixels, {0, 0});
    patch.diversity = compute_texture_diversity(pixels.pixel(0), patch_size);
  }
  return patches;
}

void append_mosaic(const Image& image, std::span<const Patch> patches, const ModelConfig& config,
                   View& view) {
  Image& mosaic = view.inputs.emplace_back(config.mosaic_size, config.mosaic_size);
  std::vector<Position>& origins = view.origins.emplace_back();
  for (int64_t y = 0; y < config.mosaic_size; y += config.patch_size) {
    for (int64_t x = 0; x < config.mosaic_size; x += config.patch_size) {
      origins.push_back(patches[origins.size()].position);
      copy_patch(image, origins.back(), config.patch_size, mosaic, {x, y});
    }
  }
}

View smash_and_reconstruct(const Image& image, const PatchPositions& positions,
                           const ModelConfig& config, Random random) {
  View view;
  view.patches = sample_patches(image, positions, config.patch_size,
                                3 * config.count_patches_per_mosaic(), random);
  std::ranges::stable_sort(view.patches, {}, &Patch::diversity);
  append_mosaic(image, view.patches, config, view);
  append_mosaic(image, std::vector(view.patches.rbegin(), view.patches.rend()), config, view);
  return view;
}

}  // namespace patchcraft
