// The shapes that kernels operate on. All arrays are contiguous and row-major, and images are
// channels-last: [batch, height, width, channels].
#pragma once

#include <cstdint>

#include "kernels/host_device.h"

namespace patchcraft::kernels {

PATCHCRAFT_HOST_DEVICE constexpr int64_t divide_rounding_up(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// The half-open range [begin, end).
struct Interval {
  int64_t begin;
  int64_t end;

  PATCHCRAFT_HOST_DEVICE int64_t size() const { return end - begin; }
  PATCHCRAFT_HOST_DEVICE bool contains(int64_t i) const { return i >= begin && i < end; }

  PATCHCRAFT_HOST_DEVICE Interval intersect(Interval other) const {
    return {begin > other.begin ? begin : other.begin, end < other.end ? end : other.end};
  }
};

// An array of any rank, viewed as [outer, length, inner] around one axis of size `length`.
struct AxisShape {
  int64_t outer;
  int64_t length;
  int64_t inner;

  PATCHCRAFT_HOST_DEVICE int64_t size() const { return outer * length * inner; }

  // Maps an index into [outer, length, inner] to the index into [outer, inner].
  PATCHCRAFT_HOST_DEVICE int64_t get_reduced_index(int64_t index) const {
    return index / (length * inner) * inner + index % inner;
  }
};

// [rows, inner] x [inner, columns] = [rows, columns]
struct MatmulShape {
  int64_t rows;
  int64_t inner;
  int64_t columns;
};

// A copy of a [rows, columns] block between two matrices of different widths.
struct BlockCopy {
  struct Layout {
    int64_t row_stride;
    int64_t first_column = 0;

    PATCHCRAFT_HOST_DEVICE int64_t offset(int64_t row, int64_t column = 0) const {
      return row * row_stride + first_column + column;
    }
  };

  int64_t rows;
  int64_t columns;
  Layout source;
  Layout destination;
};

struct ImageShape {
  int64_t batch = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  PATCHCRAFT_HOST_DEVICE int64_t pixel_count() const { return batch * height * width; }
  PATCHCRAFT_HOST_DEVICE int64_t row_size() const { return width * channels; }
  PATCHCRAFT_HOST_DEVICE int64_t size() const { return pixel_count() * channels; }

  PATCHCRAFT_HOST_DEVICE bool contains(int64_t y, int64_t x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }

  // Returns the index of channel 0 of pixel (y, x).
  PATCHCRAFT_HOST_DEVICE int64_t offset(int64_t image, int64_t y, int64_t x = 0) const {
    return ((image * height + y) * width + x) * channels;
  }
};

// The square sliding window of a convolution or pooling. The index functions apply to either axis.
struct ConvGeometry {
  int64_t kernel_size = 1;
  int64_t stride = 1;
  int64_t padding = 0;

  bool operator==(const ConvGeometry&) const = default;

  // Stride 1 and "same" padding: for an odd `kernel_size`, the output has the size of the input.
  static constexpr ConvGeometry same(int64_t kernel_size) {
    return {kernel_size, 1, kernel_size / 2};
  }

  PATCHCRAFT_HOST_DEVICE int64_t get_output_length(int64_t input_length) const {
    return (input_length + 2 * padding - kernel_size) / stride + 1;
  }

  // Returns the first input index of the window of `output_index`. It is negative in the padding.
  PATCHCRAFT_HOST_DEVICE int64_t get_input_start(int64_t output_index) const {
    return output_index * stride - padding;
  }

  // Returns the input indices that `output_index` reads, without the padding. A nonzero `tile_size`
  // restricts them to the tile that contains `output_index`.
  PATCHCRAFT_HOST_DEVICE Interval get_input_range(int64_t output_index, int64_t input_length,
                                                  int64_t tile_size = 0) const {
    const int64_t start = get_input_start(output_index);
    const Interval range = Interval{start, start + kernel_size}.intersect({0, input_length});
    if (tile_size == 0) return range;
    const int64_t tile_start = output_index / tile_size * tile_size;
    return range.intersect({tile_start, tile_start + tile_size});
  }

  // Returns the output indices whose windows contain `input_index`.
  PATCHCRAFT_HOST_DEVICE Interval get_output_range(int64_t input_index,
                                                   int64_t input_length) const {
    const int64_t padded_index = input_index + padding;
    const int64_t first =
        padded_index < kernel_size ? 0 : (padded_index - kernel_size) / stride + 1;
    return Interval{first, padded_index / stride + 1}.intersect(
        {0, get_output_length(input_length)});
  }

  PATCHCRAFT_HOST_DEVICE ImageShape output(const ImageShape& input, int64_t channels) const {
    return {input.batch, get_output_length(input.height), get_output_length(input.width), channels};
  }
};

// The weight is [out_channels, input.channels, kernel_size, kernel_size], as in PyTorch.
struct ConvShape {
  ImageShape input;
  int64_t out_channels = 0;
  ConvGeometry geometry;

  PATCHCRAFT_HOST_DEVICE ImageShape output() const { return geometry.output(input, out_channels); }
};

// The filters are [filter_count, filter_size, filter_size]; see ops::filter_bank.
struct FilterBankShape {
  ImageShape input;
  int64_t filter_count = 0;
  int64_t filter_size = 0;
  int64_t tile_size = 0;
};

// The pooling windows along one axis: those of `geometry` or, if `adaptive_size` is nonzero, that
// many windows that cover the axis. As in PyTorch, their bounds are rounded outward, so they
// overlap if `adaptive_size` does not divide `input_length`.
struct PoolAxis {
  int64_t input_length = 0;
  ConvGeometry geometry = {};
  int64_t adaptive_size = 0;

  PATCHCRAFT_HOST_DEVICE int64_t get_output_length() const {
    return adaptive_size > 0 ? adaptive_size : geometry.get_output_length(input_length);
  }

  // Returns the window of output index `i`, including any padding.
  PATCHCRAFT_HOST_DEVICE Interval get_window(int64_t i) const {
    if (adaptive_size == 0)
      return {geometry.get_input_start(i), geometry.get_input_start(i) + geometry.kernel_size};
    return {i * input_length / adaptive_size,
            divide_rounding_up((i + 1) * input_length, adaptive_size)};
  }

  // Returns the window of output index `i`, without the padding.
  PATCHCRAFT_HOST_DEVICE Interval get_input_range(int64_t i) const {
    return get_window(i).intersect({0, input_length});
  }

  // Returns the output indices whose windows contain input index `i`.
  PATCHCRAFT_HOST_DEVICE Interval get_output_range(int64_t i) const {
    if (adaptive_size == 0) return geometry.get_output_range(i, input_length);
    return {i * adaptive_size / input_length,
            divide_rounding_up((i + 1) * adaptive_size, input_length)};
  }
};

struct PoolShape {
  ImageShape input;
  PoolAxis rows;
  PoolAxis columns;

  PATCHCRAFT_HOST_DEVICE ImageShape output() const {
    return {input.batch, rows.get_output_length(), columns.get_output_length(), input.channels};
  }

  // Returns the divisor of average pooling at output pixel (y, x), which includes the padding.
  PATCHCRAFT_HOST_DEVICE double get_window_area(int64_t y, int64_t x) const {
    return static_cast<double>(rows.get_window(y).size() * columns.get_window(x).size());
  }

  // Calls body(offset) for each input pixel in the window of output pixel (y, x), in row order.
  template <typename Body>
  PATCHCRAFT_HOST_DEVICE void for_each_input(int64_t image, int64_t y, int64_t x,
                                             const Body& body) const {
    const Interval row_range = rows.get_input_range(y);
    const Interval column_range = columns.get_input_range(x);
    for (int64_t i = row_range.begin; i < row_range.end; ++i) {
      for (int64_t j = column_range.begin; j < column_range.end; ++j)
        body(input.offset(image, i, j));
    }
  }
};

// The only average pooling that the fused kernels implement.
inline constexpr ConvGeometry kFusedPool{.kernel_size = 3, .stride = 2, .padding = 1};

}  // namespace patchcraft::kernels
