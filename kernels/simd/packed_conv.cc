#include "kernels/simd/packed_conv.h"

#include <algorithm>

#include "kernels/threads.h"

namespace patchcraft::kernels::simd {
namespace {

AlignedFloats to_floats(const std::vector<double>& values) {
  AlignedFloats floats(std::ssize(values));
  std::ranges::copy(values, floats.data());
  return floats;
}

using Matrix = std::vector<std::vector<double>>;

template <int kTile, int kKernelSize>
Matrix make_filter_transform() {
  Matrix g;
  for (const auto& row : Winograd<kTile, kKernelSize>::make_filter_transform())
    g.emplace_back(row.begin(), row.end());
  return g;
}

template <int kTile>
Matrix make_filter_transform(int64_t size) {
  return size == 3   ? make_filter_transform<kTile, 3>()
         : size == 5 ? make_filter_transform<kTile, 5>()
                     : make_filter_transform<kTile, 7>();
}

int select_tile_size(const ConvWeights& weights, Pass pass, int64_t width) {
  if (pass == Pass::inference)
    return supports_winograd_2d(weights) ? kInference2dTile : kInference1dTile;
  if (pass == Pass::training) return kTrainingTile;
  return supports_winograd_2d(weights) && width <= kNarrowWidth ? kNarrowGradientTile
                                                                : kGradientTile;
}

// The matrix G of winograd.h, as [point, kernel position].
Matrix make_filter_transform(const PackedConv& conv) {
  if (conv.tile == 8) return make_filter_transform<8, 3>();
  return conv.tile == 6 ? make_filter_transform<6>(conv.size) : make_filter_transform<4>(conv.size);
}

Matrix transpose_matrix(const Matrix& matrix) {
  Matrix result(matrix.front().size());
  for (const std::vector<double>& row : matrix) {
    for (size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

// out[row * out_stride + i] = sum over j of matrix[row][j] * in[j * in_stride + i],
// for i < kChannelBlock.
template <typename Out>
void multiply_block(const Matrix& matrix, const double* in, size_t in_stride, Out* out,
                    size_t out_stride) {
  for (const std::vector<double>& row : matrix) {
    std::array<double, kChannelBlock> sums = {};
    for (size_t j = 0; j < row.size(); ++j) {
#pragma omp simd
      for (size_t i = 0; i < kChannelBlock; ++i) sums[i] += row[j] * in[j * in_stride + i];
    }
    std::ranges::copy(sums, out);
    out += out_stride;
  }
}

// Multiplies along the first axis, from [column_count, inner_size] to [row_count, inner_size].
// With `is_2d`, along two axes, from [column_count, column_count, inner_size] to
// [row_count, row_count, inner_size].
template <typename Out>
void multiply_axes(const Matrix& matrix, const std::vector<double>& values, bool is_2d, Out* out) {
  const size_t row_count = matrix.size();
  const size_t column_count = matrix.front().size();
  const size_t inner_size = values.size() / (is_2d ? column_count * column_count : column_count);
  parallel_ranges(inner_size / kChannelBlock, [&](size_t begin, size_t end) {
    // [row, column, block]
    std::vector<double> intermediate(row_count * column_count * kChannelBlock);
    for (size_t i = begin * kChannelBlock; i < end * kChannelBlock; i += kChannelBlock) {
      if (!is_2d) {
        multiply_block(matrix, &values[i], inner_size, out + i, inner_size);
        continue;
      }
      for (size_t column = 0; column < column_count; ++column) {
        multiply_block(matrix, &values[column * inner_size + i], column_count * inner_size,
                       &intermediate[column * kChannelBlock], column_count * kChannelBlock);
      }
      for (size_t row = 0; row < row_count; ++row) {
        multiply_block(matrix, &intermediate[row * column_count * kChannelBlock], kChannelBlock,
                       out + row * row_count * inner_size + i, inner_size);
      }
    }
  });
}

}  // namespace

bool supports_conv(int64_t out_channels, ConvGeometry geometry) {
  const bool is_supported_size =
      geometry.kernel_size == 3 || geometry.kernel_size == 5 || geometry.kernel_size == 7;
  return is_supported_size && geometry == ConvGeometry::same(geometry.kernel_size) &&
         out_channels % kChannelBlock == 0;
}

PackedConv::PackedConv(const ConvWeights& weights, Pass pass, int64_t width)
    : in_channels(weights.in_channels),
      out_channels(weights.out_channels),
      size(weights.size),
      pass(pass),
      tile(select_tile_size(weights, pass, width)),
      bias(to_floats(weights.bias)) {
  for (size_t edge_mask = 1; edge_mask < weights.kernels.size(); ++edge_mask) {
    border_kernels.at(edge_mask) = to_floats(weights.kernels[edge_mask]);
  }
  transformed = AlignedFloats(get_transformed_size());
  multiply_axes(make_filter_transform(*this), weights.kernels[0], uses_winograd_2d(),
                transformed.data());
}

int64_t PackedConv::get_transformed_size() const {
  const int64_t point_count = tile + size - 1;
  return point_count * (uses_winograd_2d() ? point_count : size) * in_channels * out_channels;
}

std::vector<double> PackedConv::compute_kernel_gradient(
    const std::vector<double>& transformed_gradient) const {
  std::vector<double> gradient(size * size * in_channels * out_channels);
  multiply_axes(transpose_matrix(make_filter_transform(*this)), transformed_gradient,
                uses_winograd_2d(), gradient.data());
  return gradient;
}

}  // namespace patchcraft::kernels::simd
