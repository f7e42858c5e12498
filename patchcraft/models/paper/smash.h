// Section 3.2 of the paper: smash and reconstruction. Patches are sampled from the image, and those
// with the poorest and the richest texture are assembled into two mosaics. This destroys the
// semantic content and preserves the correlation between neighbouring pixels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "patchcraft/models/config.h"
#include "patchcraft/models/view.h"

namespace patchcraft {

// Equation 1 of the paper: the sum of the absolute differences between horizontal, vertical,
// diagonal and counter-diagonal neighbours, over the three channels. `rgb` is [size, size, 3].
int64_t compute_texture_diversity(const uint8_t* rgb, int64_t size);

// Copies the RGB channels of a square of size x size pixels.
void copy_patch(const Image& source, Position source_position, int64_t size, Image& target,
                Position target_position);

// Smash: samples `count` patches uniformly, with replacement. `positions` must not be empty.
std::vector<Patch> sample_patches(const Image& image, const PatchPositions& positions,
                                  int64_t patch_size, int64_t count, Random random);

// Reconstruction: appends to `view` a mosaic of the first patches of `patches`, in row-major order.
void append_mosaic(const Image& image, std::span<const Patch> patches, const ModelConfig& config,
                   View& view);

// Samples patches for three mosaics and sorts them by ascending diversity. The view's inputs are
// the poor mosaic (lowest third, poorest first) and the rich one (highest third, richest first).
View smash_and_reconstruct(const Image& image, const PatchPositions& positions,
                           const ModelConfig& config, Random random);

}  // namespace patchcraft
