#include "kernels/simd/training.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/simd/fold.h"
#include "kernels/simd/partitioner.h"
#include "kernels/threads.h"

namespace patchcraft::kernels::simd {
namespace {

struct RowRange {
  int64_t top;
  int64_t count;
};

// Partitions the tile rows of a batch into chunks, each with its own partial sums. A chunk is large
// enough to amortize its setup, and small enough for accurate f32 sums.
class ChunkPartition {
 public:
  explicit ChunkPartition(const ImageShape& shape, int64_t tile = kTrainingTile)
      : tile_size_(tile),
        height_(shape.height),
        tile_rows_per_image_(divide_rounding_up(shape.height, tile)),
        tile_row_count_(shape.batch * tile_rows_per_image_),
        chunk_count_(
            std::min(tile_row_count_, std::max(std::clamp<int64_t>(shape.pixel_count() / 512, 2, 8),
                                               shape.pixel_count() / 32768))) {}

  int64_t get_chunk_count() const { return chunk_count_; }

  // Calls body(image, top, end) for each tile row of `chunk`, which covers image rows [top, end).
  template <typename Body>
  void for_each_tile_row(int64_t chunk, const Body& body) const {
    for (int64_t index = tile_row_count_ * chunk / chunk_count_;
         index < tile_row_count_ * (chunk + 1) / chunk_count_; ++index) {
      const int64_t top = index % tile_rows_per_image_ * tile_size_;
      body(index / tile_rows_per_image_, top, std::min(top + tile_size_, height_));
    }
  }

  // Creates each tile row of `chunk` with make_tile_row(image, top), and calls
  // body(tile rows, row ranges) on up to `group_size` of them at a time.
  template <typename MakeTileRow, typename Body>
  void for_each_group(int64_t chunk, int64_t group_size, const MakeTileRow& make_tile_row,
                      const Body& body) const {
    std::vector<decltype(make_tile_row(0, 0))> tile_rows;
    std::vector<RowRange> rows;
    for_each_tile_row(chunk, [&](int64_t image, int64_t top, int64_t end) {
      tile_rows.push_back(make_tile_row(image, top));
      rows.push_back({top, end - top});
      if (std::ssize(tile_rows) < group_size) return;
      body(tile_rows, rows);
      tile_rows.clear();
      rows.clear();
    });
    if (!tile_rows.empty()) body(tile_rows, rows);
  }

  // Calls body(chunk, sums) for all chunks in parallel, and adds their sums in chunk order.
  template <typename Body>
  ChannelSums reduce(int64_t channels, const Body& body) const {
    std::vector<ChannelSums> parts(chunk_count_, ChannelSums(channels));
    parallel_tasks(chunk_count_, [&](int64_t chunk) { body(chunk, parts[chunk]); });
    return ChannelSums::add_partial_sums(parts);
  }

 private:
  int64_t tile_size_;
  int64_t height_;
  int64_t tile_rows_per_image_;
  int64_t tile_row_count_;
  int64_t chunk_count_;
};

// Calls body(offset, pixel_count, sums) for the contiguous pixels of each tile row.
template <typename Body>
ChannelSums sum_over_tile_rows(const ImageShape& shape, const Body& body) {
  const ChunkPartition chunks(shape);
  return chunks.reduce(shape.channels, [&](int64_t chunk, ChannelSums& sums) {
    chunks.for_each_tile_row(chunk, [&](int64_t image, int64_t top, int64_t end) {
      body(shape.offset(image, top), (end - top) * shape.width, sums);
    });
  });
}

// Calls body(row offset, row gradient, sums) for each row of the pool's input.
template <typename Body>
ChannelSums sum_over_unpooled_rows(const ImageShape& shape, const float* grad_pooled,
                                   const Body& body) {
  const ImageShape pooled = kFusedPool.output(shape, shape.channels);
  const ChunkPartition chunks(shape);
  return chunks.reduce(shape.channels, [&](int64_t chunk, ChannelSums& sums) {
    AlignedFloats row(shape.row_size());
    chunks.for_each_tile_row(chunk, [&](int64_t image, int64_t top, int64_t end) {
      for (int64_t y = top; y < end; ++y) {
        const float* first = grad_pooled + pooled.offset(image, y / 2);
        const bool has_two_windows = y % 2 == 1 && y / 2 + 1 < pooled.height;
        get_kernels().unpool_row(first, has_two_windows ? first + pooled.row_size() : nullptr,
                                 shape.width, shape.channels, row.data());
        body(shape.offset(image, y), row.data(), sums);
      }
    });
  });
}

// Partial sums of the weight gradient, per chunk and edge mask. Mask 0 is the gradient of
// PackedConv::transformed; the others belong to the border kernels.
class WeightGradientSums {
 public:
  WeightGradientSums(const PackedConv& conv, int64_t chunk_count)
      : transformed_size_(conv.get_transformed_size()),
        border_kernel_size_(conv.has_border_kernels()
                                ? conv.size * conv.size * conv.in_channels * conv.out_channels
                                : 0),
        chunk_stride_(transformed_size_ + (kEdgeMaskCount - 1) * border_kernel_size_),
        is_initialized_(chunk_count) {
    // Reused across calls: page faults on a new buffer would cost a tenth of a small training step.
    thread_local AlignedFloats workspace;
    partial_sums_ = workspace.reserve(chunk_count * chunk_stride_);
  }

  // The first call for a (chunk, edge_mask) zeroes the sums.
  float* get_partial_sums(int64_t chunk, int edge_mask) {
    if (!std::exchange(is_initialized_[chunk][edge_mask], true))
      std::fill_n(get_address(chunk, edge_mask), get_size(edge_mask), 0.0F);
    return get_address(chunk, edge_mask);
  }

  std::vector<double> compute_total(int edge_mask) const {
    std::vector<double> total(get_size(edge_mask));
    parallel_ranges(get_size(edge_mask), [&](int64_t begin, int64_t end) {
      for (int64_t chunk = 0; chunk < std::ssize(is_initialized_); ++chunk) {
        if (!is_initialized_[chunk][edge_mask]) continue;
        const float* values = get_address(chunk, edge_mask);
        for (int64_t i = begin; i < end; ++i) total[i] += values[i];
      }
    });
    return total;
  }

 private:
  int64_t get_size(int edge_mask) const {
    return edge_mask == 0 ? transformed_size_ : border_kernel_size_;
  }
  float* get_address(int64_t chunk, int edge_mask) const {
    return partial_sums_ + chunk * chunk_stride_ +
           (edge_mask == 0 ? 0 : transformed_size_ + (edge_mask - 1) * border_kernel_size_);
  }

  int64_t transformed_size_;
  int64_t border_kernel_size_;
  int64_t chunk_stride_;
  std::vector<std::array<bool, kEdgeMaskCount>> is_initialized_;
  float* partial_sums_;
};

void accumulate_border_gradient(const TileRowPartitioner& partitioner, GradientTileRow& tile_row,
                                int64_t top, WeightGradientSums& sums, int64_t chunk) {
  const GradientTileRow unmasked = tile_row;
  partitioner.for_each_border_segment(top, [&](const BorderSegment& segment) {
    get_kernels().convolve_border_backward(unmasked, segment,
                                           sums.get_partial_sums(chunk, segment.edge_mask));
    // The Winograd kernel must skip the top and bottom rows, as it skips the border columns.
    if ((segment.edge_mask & (kTop | kBottom)) != 0)
      tile_row.z.is_inside[tile_row.conv->size / 2 + segment.row] = false;
  });
}

}  // namespace

ChannelSums conv2d_training_forward(const ConvWeights& conv, const ActivationView& input,
                                    float* z) {
  const PackedConv packed(conv, Pass::training);
  const Activation identity = Activation::make_identity(conv.out_channels);
  const ChunkPartition chunks(input.shape);
  return chunks.reduce(conv.out_channels, [&](int64_t chunk, ChannelSums& sums) {
    const TileRowPartitioner partitioner(packed, input.shape);
    std::vector<float> partial_sums(2 * conv.out_channels);
    const auto make_tile_row = [&](int64_t image, int64_t top) {
      TileRow tile_row = partitioner.make_tile_row(input.values, image, top,
                                                   partitioner.make_output_rows(z, image, top));
      tile_row.input_activation = &input.activation;
      tile_row.channel_sums = partial_sums.data();
      return tile_row;
    };
    const auto convolve_group = [&](std::span<const TileRow> tile_rows,
                                    std::span<const RowRange> rows) {
      get_kernels().convolve_tile_rows(tile_rows);
      if (packed.uses_winograd_2d()) return flush_sums(partial_sums, sums);
      // With 1-D Winograd, z is final only after the border pass.
      const TileRow& tile_row = tile_rows.front();
      partitioner.overwrite_border(tile_row, rows.front().top);
      get_kernels().accumulate_row_sums(identity, rows.front().count * tile_row.width,
                                        tile_row.output[0], nullptr, sums);
    };
    chunks.for_each_group(chunk, get_tile_rows_per_strip(packed, input.shape.width), make_tile_row,
                          convolve_group);
  });
}

ConvGradients conv2d_training_backward(const ConvWeights& conv, const ActivationView& input,
                                       const float* z, const float* grad_output,
                                       const OutputGradient& gradient, float* grad_input) {
  const bool uses_winograd_2d = supports_winograd_2d(conv);
  const PackedConv packed(uses_winograd_2d ? transpose_conv(conv) : conv, Pass::gradient,
                          input.shape.width);
  const ChunkPartition chunks(input.shape, packed.tile);
  WeightGradientSums weight_sums(packed, chunks.get_chunk_count());
  const ChannelSums input_sums =
      chunks.reduce(conv.in_channels, [&](int64_t chunk, ChannelSums& sums) {
        const TileRowPartitioner partitioner(packed, input.shape);
        std::vector<float> partial_sums(2 * conv.in_channels);
        const auto make_tile_row = [&](int64_t image, int64_t top) {
          const OutputRows output = uses_winograd_2d
                                        ? partitioner.make_output_rows(grad_input, image, top)
                                        : OutputRows{};
          GradientTileRow tile_row{
              partitioner.make_tile_row(input.values, image, top, output),
              partitioner.make_input_rows(z, conv.out_channels, image, top),
              partitioner.make_input_rows(grad_output, conv.out_channels, image, top), &gradient,
              weight_sums.get_partial_sums(chunk, 0)};
          tile_row.input_activation = &input.activation;
          tile_row.channel_sums = partial_sums.data();
          accumulate_border_gradient(partitioner, tile_row, top, weight_sums, chunk);
          return tile_row;
        };
        const auto convolve_group = [&](std::span<const GradientTileRow> tile_rows,
                                        std::span<const RowRange>) {
          get_kernels().convolve_tile_rows_backward(tile_rows);
          flush_sums(partial_sums, sums);
        };
        chunks.for_each_group(chunk, get_tile_rows_per_strip(packed, input.shape.width),
                              make_tile_row, convolve_group);
      });

  ConvWeights weights{packed.in_channels,
                      packed.out_channels,
                      conv.size,
                      {},
                      {packed.compute_kernel_gradient(weight_sums.compute_total(0))}};
  for (int edge_mask = 1; edge_mask < std::ssize(conv.kernels); ++edge_mask) {
    weights.kernels.push_back(weight_sums.compute_total(edge_mask));
  }
  return {uses_winograd_2d ? transpose_conv(weights) : weights, input_sums};
}

void store_activated(const ActivationView& input, const float* minuend, float* output) {
  sum_over_tile_rows(input.shape, [&](int64_t offset, int64_t pixel_count, ChannelSums& /*sums*/) {
    get_kernels().activate_row(input.activation, pixel_count, input.values + offset,
                               minuend != nullptr ? minuend + offset : nullptr, output + offset);
  });
}

void pool_activated(const ActivationView& input, float* output) {
  const ImageShape& shape = input.shape;
  const ImageShape out = kFusedPool.output(shape, shape.channels);
  const ChunkPartition chunks(shape);
  parallel_tasks(chunks.get_chunk_count(), [&](int64_t chunk) {
    AlignedFloats rows(4 * shape.row_size());  // A ring buffer of three rows, and one of zeros.
    float* const zeros = rows.data() + 3 * shape.row_size();
    std::fill_n(zeros, shape.row_size(), 0.0F);
    std::array<const float*, 3> cached_sources = {};
    const auto get_activated_row = [&](int64_t image, int64_t y) -> const float* {
      if (!shape.contains(y, 0)) return zeros;
      float* row = rows.data() + y % 3 * shape.row_size();
      const float* source = input.values + shape.offset(image, y);
      if (std::exchange(cached_sources[y % 3], source) != source)
        get_kernels().activate_row(input.activation, shape.width, source, nullptr, row);
      return row;
    };
    chunks.for_each_tile_row(chunk, [&](int64_t image, int64_t top, int64_t end) {
      for (int64_t y = top; y < end; y += 2) {
        get_kernels().pool_row({get_activated_row(image, y - 1), get_activated_row(image, y),
                                get_activated_row(image, y + 1)},
                               shape.width, shape.channels, output + out.offset(image, y / 2));
      }
    });
  });
}

ChannelSums compute_backward_sums(const ActivationView& input, const float* grad_output) {
  return sum_over_tile_rows(
      input.shape, [&](int64_t offset, int64_t pixel_count, ChannelSums& sums) {
        get_kernels().accumulate_row_sums(input.activation, pixel_count, input.values + offset,
                                          grad_output + offset, sums);
      });
}

ChannelSums compute_pooled_backward_sums(const ActivationView& input, const float* grad_pooled) {
  return sum_over_unpooled_rows(
      input.shape, grad_pooled, [&](int64_t offset, const float* grad_output, ChannelSums& sums) {
        get_kernels().accumulate_row_sums(input.activation, input.shape.width,
                                          input.values + offset, grad_output, sums);
      });
}

void replace_by_gradient(const ImageShape& shape, const OutputGradient& gradient,
                         const float* grad_pooled, float* z) {
  sum_over_unpooled_rows(
      shape, grad_pooled, [&](int64_t offset, const float* grad_output, ChannelSums& /*sums*/) {
        get_kernels().replace_row_by_gradient(gradient, shape.width, grad_output, z + offset);
      });
}

}  // namespace patchcraft::kernels::simd
