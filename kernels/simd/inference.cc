#include "kernels/simd/inference.h"

#include <algorithm>
#include <vector>

#include "kernels/simd/partitioner.h"
#include "kernels/threads.h"

namespace patchcraft::kernels::simd {
namespace {

// One thread's part of a convolution. If images are narrow enough to share a strip (see
// tile_row.h), it processes the same tile row of a group of images together.
class ConvWorker {
 public:
  ConvWorker(const PackedConv& conv, const Epilogue& epilogue, const ImageShape& shape,
             const float* input, const float* subtrahend_input)
      : group_size_(get_tile_rows_per_strip(conv, shape.width)),
        partitioner_(conv, shape, epilogue.has_pool ? group_size_ * (conv.tile + 1) : 0),
        tile_size_(conv.tile),
        activation_(epilogue.activation),
        output_shape_(ConvGeometry{}.output(shape, conv.out_channels)),
        input_(input),
        subtrahend_input_(subtrahend_input) {}

  // Writes the tile row at image row `top` of each image in the group.
  void write_tile_rows(int64_t first_image, int64_t top, float* output) {
    compute_tile_rows(first_image, top, [&](int64_t image) {
      return partitioner_.make_output_rows(output, image, top);
    });
  }

  // Like write_tile_rows(), with pooling. The first pooled row also needs the last row of the tile
  // row above.
  void write_pooled_tile_rows(int64_t first_image, int64_t top, float* output) {
    if (top > 0 && last_buffered_top_ != top - tile_size_)
      compute_into_ring_buffer(first_image, top - tile_size_);
    compute_into_ring_buffer(first_image, top);
    const ImageShape pooled = kFusedPool.output(output_shape_, output_shape_.channels);
    for (int64_t image = first_image; image < get_group_end(first_image); ++image) {
      const auto get_row = [&](int64_t y) {
        return output_shape_.contains(y, 0) ? get_buffered_row(image, y) : partitioner_.zeros();
      };
      for (int64_t y = top; y < std::min(top + tile_size_, output_shape_.height); y += 2) {
        get_kernels().pool_row({get_row(y - 1), get_row(y), get_row(y + 1)}, output_shape_.width,
                               output_shape_.channels, output + pooled.offset(image, y / 2));
      }
    }
  }

 private:
  int64_t get_group_end(int64_t first_image) const {
    return std::min(first_image + group_size_, output_shape_.batch);
  }

  // A ring buffer holds the last tile_size_ + 1 rows of each image.
  float* get_buffered_row(int64_t image, int64_t y) const {
    return partitioner_.get_extra_row(image % group_size_ * (tile_size_ + 1) +
                                      y % (tile_size_ + 1));
  }

  void compute_into_ring_buffer(int64_t first_image, int64_t top) {
    compute_tile_rows(first_image, top, [&](int64_t image) {
      OutputRows rows{};
      for (int64_t i = 0; i < tile_size_; ++i) rows[i] = get_buffered_row(image, top + i);
      return rows;
    });
    last_buffered_top_ = top;
  }

  template <typename GetOutputRows>
  void compute_tile_rows(int64_t first_image, int64_t top, const GetOutputRows& get_output_rows) {
    tile_rows_.clear();
    for (int branch = 0; branch < (subtrahend_input_ != nullptr ? 2 : 1); ++branch) {
      for (int64_t image = first_image; image < get_group_end(first_image); ++image) {
        tile_rows_.push_back(partitioner_.make_tile_row(branch == 0 ? input_ : subtrahend_input_,
                                                        image, top, get_output_rows(image)));
        tile_rows_.back().activation = activation_;
        tile_rows_.back().subtract = branch == 1;
      }
      get_kernels().convolve_tile_rows(
          std::span(tile_rows_).last(get_group_end(first_image) - first_image));
    }
    for (const TileRow& tile_row : tile_rows_) partitioner_.overwrite_border(tile_row, top);
  }

  int64_t group_size_;
  TileRowPartitioner partitioner_;
  int64_t tile_size_;
  Clamp activation_;
  ImageShape output_shape_;  // Before pooling.
  const float* input_;
  const float* subtrahend_input_;
  int64_t last_buffered_top_ = -1;
  std::vector<TileRow> tile_rows_;
};

}  // namespace

void conv2d(const PackedConv& conv, const Epilogue& epilogue, const ImageShape& shape,
            const float* input, const float* subtrahend_input, float* output) {
  const int64_t tile_rows_per_image = divide_rounding_up(shape.height, conv.tile);
  const int64_t group_size = get_tile_rows_per_strip(conv, shape.width);
  parallel_ranges(divide_rounding_up(shape.batch, group_size) * tile_rows_per_image,
                  [&](int64_t begin, int64_t end) {
                    ConvWorker worker(conv, epilogue, shape, input, subtrahend_input);
                    for (int64_t index = begin; index < end; ++index) {
                      const int64_t first_image = index / tile_rows_per_image * group_size;
                      const int64_t top = index % tile_rows_per_image * conv.tile;
                      epilogue.has_pool ? worker.write_pooled_tile_rows(first_image, top, output)
                                        : worker.write_tile_rows(first_image, top, output);
                    }
                  });
}

}  // namespace patchcraft::kernels::simd
