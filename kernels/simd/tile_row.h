// The work item of the SIMD convolutions is a tile row: one row of Winograd tiles, that is,
// conv.tile consecutive image rows. partitioner.h splits images into tile rows, and the kernels of
// dispatch.h compute them.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>

#include "kernels/formulas.h"
#include "kernels/simd/packed_conv.h"
#include "kernels/simd/row_ops.h"

namespace patchcraft::kernels::simd {

// The kernels are specialized at compile time for this count of both input and output channels.
inline constexpr int kSpecializedChannelCount = 32;

inline bool has_specialized_channel_count(const PackedConv& conv) {
  return conv.in_channels == kSpecializedChannelCount &&
         conv.out_channels == kSpecializedChannelCount;
}

// A tile row is computed in strips of this many tiles, so that intermediate values stay in cache.
// Each strip reads all weights, and in the backward pass their gradient too, so strips are longer
// where these arrays may not fit in cache.
constexpr int64_t get_tiles_per_strip(Pass pass, bool has_specialized_kernel) {
  return pass == Pass::gradient || !has_specialized_kernel ? 16 : 8;
}

inline int64_t get_tiles_per_strip(const PackedConv& conv) {
  return get_tiles_per_strip(conv.pass, has_specialized_channel_count(conv));
}

inline constexpr int64_t kWinograd1dStripWidth = 32;

// Tile rows of a narrow image are batched into one strip, which reads the weights once.
inline int64_t get_tile_rows_per_strip(const PackedConv& conv, int64_t width) {
  if (!conv.uses_winograd_2d()) return 1;
  return std::max<int64_t>(get_tiles_per_strip(conv) / divide_rounding_up(width, conv.tile), 1);
}

// The conv.size + conv.tile - 1 input rows of a tile row, followed by those of the next tile row,
// which are only prefetched.
struct InputRows {
  static constexpr size_t kRowCount = std::max(2 * kInference2dTile + 2, 2 * kInference1dTile + 6);
  using Flags = std::bitset<kRowCount>;

  std::array<const float*, kRowCount> pointers;  // Rows outside the image point to zeros.
  Flags is_inside;
};

// Rows below the image point to a buffer whose contents are discarded.
using OutputRows = std::array<float*, kInference2dTile>;

struct TileRow {
  const PackedConv* conv;
  int64_t width;
  InputRows input;
  OutputRows output;
  float* scratch;  // get_scratch_size() floats, initially zero.

  // Inference only. With `subtract`, the kernel computes output -= activation(conv(input)).
  Clamp activation = {};
  bool subtract = false;

  // 2-D Winograd training only. `input_activation` is applied as the input is read. BatchNorm's
  // sums are added to `channel_sums`, [2, channels], as the output is written.
  const Activation* input_activation = nullptr;
  float* channel_sums = nullptr;
};

// A tile row in the backward pass. With 2-D Winograd, `conv` is the transposed convolution and
// `output` receives the input gradient.
struct GradientTileRow : TileRow {
  InputRows z;
  InputRows grad_output;
  const OutputGradient* gradient;
  float* grad_weight_sums;  // Accumulates the gradient of conv->transformed.
};

// Up to conv.tile consecutive border pixels that use the same border kernel; see fold.h.
struct BorderSegment {
  int edge_mask;
  int64_t row;  // Relative to the tile row.
  int64_t x;
  int64_t pixel_count;
  bool is_vertical;
};

// The number of floats in one zero-padded row of transformed input, with extra capacity at its end
// for reads of whole pixel blocks and whole vectors.
inline int64_t get_padded_row_size(const PackedConv& conv, int64_t width) {
  return (width + conv.size + 4) * conv.in_channels + kChannelBlock;
}

// The distance in floats between a strip's data for two Winograd points (see winograd.h). It is not
// a power of two, so that the points map to different cache sets.
constexpr int64_t get_point_stride(int64_t tile_count, int64_t channels) {
  return tile_count * channels + kChannelBlock;
}

inline int64_t get_scratch_size(const PackedConv& conv, int64_t width) {
  const int64_t point_count = conv.size + conv.tile - 1;
  if (!conv.uses_winograd_2d()) {
    // Per point: the products, a transformed input row, and a row of a BorderSegment's input.
    return point_count * (get_point_stride(kWinograd1dStripWidth, conv.out_channels) +
                          get_padded_row_size(conv, width) + conv.size * conv.in_channels);
  }
  // The backward pass also stores the transformed input.
  const int64_t buffer_count = conv.pass == Pass::gradient ? 2 : 1;
  return (buffer_count * point_count * point_count + 1) *
         get_point_stride(get_tiles_per_strip(conv), std::max(conv.in_channels, conv.out_channels));
}

}  // namespace patchcraft::kernels::simd
