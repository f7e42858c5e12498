#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/simd/dispatch.h"

namespace patchcraft::kernels::simd {

// Splits a batch of images into tile rows (see tile_row.h). Their scratch memory is thread-local,
// so a thread may use only one partitioner at a time.
class TileRowPartitioner {
 public:
  // `extra_row_count` output-sized rows are reserved for the caller; see get_extra_row().
  TileRowPartitioner(const PackedConv& conv, const ImageShape& input, int64_t extra_row_count = 0);

  const float* zeros() const { return zeros_; }
  float* get_extra_row(int64_t index) const {
    return discard_row_ + (1 + index) * output_.row_size();
  }

  // The next three functions return pointers for the tile row whose first image row is `top`.
  // `batch` has the input's height and width.
  InputRows make_input_rows(const float* batch, int64_t channels, int64_t image, int64_t top) const;
  OutputRows make_output_rows(float* batch, int64_t image, int64_t top) const;
  TileRow make_tile_row(const float* input, int64_t image, int64_t top,
                        const OutputRows& output) const;

  // Calls body(BorderSegment) for the border pixels of the tile row, if `conv` has border kernels.
  template <typename Body>
  void for_each_border_segment(int64_t top, const Body& body) const {
    if (!conv_.has_border_kernels()) return;
    const int64_t last_x = input_.width - 1;
    const int64_t last_y = input_.height - 1;
    const auto visit_left_and_right = [&](int edge_mask, int64_t y, int64_t count) {
      body(BorderSegment{edge_mask | kLeft | (last_x == 0 ? kRight : 0), y - top, 0, count, true});
      if (last_x > 0) body(BorderSegment{edge_mask | kRight, y - top, last_x, count, true});
    };
    const auto visit_row = [&](int edge_mask, int64_t y) {
      visit_left_and_right(edge_mask, y, 1);
      for (int64_t x = 1; x < last_x; x += conv_.tile)
        body(
            BorderSegment{edge_mask, y - top, x, std::min<int64_t>(conv_.tile, last_x - x), false});
    };
    const int64_t first_interior_y = std::max<int64_t>(top, 1);
    const int64_t interior_row_count = std::min(top + conv_.tile, last_y) - first_interior_y;
    if (top == 0) visit_row(kTop | (last_y == 0 ? kBottom : 0), 0);
    if (interior_row_count > 0) visit_left_and_right(0, first_interior_y, interior_row_count);
    if (last_y > 0 && last_y < top + conv_.tile) visit_row(kBottom, last_y);
  }

  // Call after convolve_tile_rows, which applies the interior kernel to border pixels too.
  void overwrite_border(const TileRow& tile_row, int64_t top) const;

 private:
  const PackedConv& conv_;
  ImageShape input_;
  ImageShape output_;
  float* scratch_;
  const float* zeros_;
  float* discard_row_;
};

}  // namespace patchcraft::kernels::simd
