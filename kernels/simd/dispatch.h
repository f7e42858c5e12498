// The vector kernels, which dispatch.cc compiles once per instruction set.
#pragma once

#include <span>

#include "kernels/simd/row_ops.h"
#include "kernels/simd/tile_row.h"

namespace patchcraft::kernels::simd {

struct DispatchTable {
  // Both functions take up to get_tile_rows_per_strip() tile rows of one TileRowPartitioner.
  void (*convolve_tile_rows)(std::span<const TileRow> tile_rows);
  void (*convolve_tile_rows_backward)(std::span<const GradientTileRow> tile_rows);

  // Direct convolution of a border segment. The backward pass adds to the kernel gradient `sums`.
  void (*convolve_border)(const TileRow& tile_row, const BorderSegment& segment);
  void (*convolve_border_backward)(const GradientTileRow& tile_row, const BorderSegment& segment,
                                   float* sums);

  // Computes one output row of kFusedPool from three input rows of `width` pixels.
  void (*pool_row)(const std::array<const float*, 3>& rows, int64_t width, int64_t channels,
                   float* output);

  // Computes one row of the pool's input gradient from the one or two rows of its output gradient
  // whose windows contain that row. `next_pooled` may be null.
  void (*unpool_row)(const float* pooled, const float* next_pooled, int64_t width, int64_t channels,
                     float* output);

  // output = activation(z), or minuend - activation(z) if `minuend` is not null.
  void (*activate_row)(const Activation& activation, int64_t width, const float* z,
                       const float* minuend, float* output);

  // Overwrites z with its gradient; see OutputGradient.
  void (*replace_row_by_gradient)(const OutputGradient& gradient, int64_t width,
                                  const float* grad_output, float* z);

  // Adds to BatchNorm's backward-pass sums, or to its forward-pass sums if `grad_output` is null.
  void (*accumulate_row_sums)(const Activation& activation, int64_t width, const float* z,
                              const float* grad_output, ChannelSums& sums);
};

// Returns the kernels of get_current_instruction_set().
const DispatchTable& get_kernels();

}  // namespace patchcraft::kernels::simd
