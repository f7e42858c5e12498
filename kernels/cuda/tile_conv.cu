// Convolution on tensor cores. For each kernel position,
// [16 pixels, 16 input channels] x [16 input channels, 16 output channels] is added to the output.
// The input gradient is the same convolution with transposed weights.
#include "kernels/cuda/fold.cuh"

namespace patchcraft::kernels::cuda {
namespace {

enum class Pass { inference, training, input_gradient };

// The destination of the results and the parameters of the epilogue.
struct OutputParameters {
  ImageShape32 shape;
  BFloat16* values;

  // Inference: the Epilogue's norm and activation, with the minuend as `values`. Input gradient:
  // the input of the forward pass.
  ActivationView auxiliary = {};

  bool has_pool = false;
  float* border_correction = nullptr;  // For a folded convolution; see fold.cuh.
  ChannelSum* partial_sums = nullptr;  // [warps, channels]
};

// A tile contains 7x7 pooling windows if it starts one pixel before the first window's center.
constexpr int kPooledTile = (kTile - 1) / 2;

// The layout of shared memory. Rows of kOutChannels values are padded to avoid bank conflicts.
//
// A tile holds at most kSliceChannels input channels at a time, and the outputs reuse its memory
// after the matrix products. For every convolution, at least one choice of kOutChannels then needs
// at most 49 KB, so two thread blocks fit in a multiprocessor of any supported GPU.
template <typename Input, int kOutChannels>
struct SharedLayout {
  static constexpr int kStride = kOutChannels + 8;
  static constexpr int kStagingSize = kTile * kStride;  // Floats, for each warp.
  static constexpr int kResultsSize = kTile * kTile * kOutChannels;

  __host__ __device__ explicit SharedLayout(int in_channels)
      : weights_size(Input::kWeightPartCount * Input::kKernelArea * in_channels * kStride),
        tile_channels(in_channels < kSliceChannels ? in_channels : kSliceChannels) {}

  size_t bytes() const {
    return sizeof(BFloat16) * weights_size +
           std::max(
               sizeof(BFloat16) * Input::size(tile_channels),
               sizeof(BFloat16) * kResultsSize + sizeof(float) * kWarpsPerBlock * kStagingSize);
  }

  __device__ __nv_bfloat16* weights() const {  // [part, kernel_index, in, kStride]
    return reinterpret_cast<__nv_bfloat16*>(shared_memory);
  }
  // Holds the input tile, and later the results to be pooled.
  __device__ __nv_bfloat16* tile() const { return weights() + weights_size; }
  __device__ float* staging(int warp) const {
    return reinterpret_cast<float*>(tile() + kResultsSize) + warp * kStagingSize;
  }

  int weights_size;
  int tile_channels;
};

// Accumulates output rows [top, top + kRowsPerWarp) over the tile's channels, which start at
// `first_in`. Each input row is loaded once for all output rows that use it.
template <typename Input, int kOutChannels>
__device__ void multiply_rows(const SharedLayout<Input, kOutChannels>& shared, int in_channels,
                              int first_in, int top,
                              Accumulator (&sums)[kRowsPerWarp][kOutChannels / kTile]) {
  constexpr int kStride = SharedLayout<Input, kOutChannels>::kStride;
#pragma unroll 1
  for (int in = 0; in < shared.tile_channels; in += kTile) {
#pragma unroll 1
    for (int dx = 0; dx < Input::kKernelWidth; ++dx) {
      MatrixFragment<wmma::matrix_a, wmma::row_major> rows[kRowsPerWarp + Input::kKernelHeight - 1];
#pragma unroll
      for (int y = 0; y < kRowsPerWarp + Input::kKernelHeight - 1; ++y)
        load_shared(rows[y], shared.tile() + Input::offset(in, top + y, dx), kTile);
#pragma unroll
      for (int i = 0; i < Input::kWeightPartCount * Input::kKernelHeight; ++i) {  // (part, dy)
        const __nv_bfloat16* weight_matrix =
            shared.weights() +
            ((i * Input::kKernelWidth + dx) * in_channels + first_in + in) * kStride;
#pragma unroll
        for (int plane = 0; plane < kOutChannels / kTile; ++plane) {
          MatrixFragment<wmma::matrix_b, wmma::row_major> weights;
          load_shared(weights, weight_matrix + plane * kTile, kStride);
#pragma unroll
          for (int y = 0; y < kRowsPerWarp; ++y)
            wmma::mma_sync(sums[y][plane], rows[y + i % Input::kKernelHeight], weights,
                           sums[y][plane]);
        }
      }
    }
  }
}

// Returns the vector to store, given the accumulated vector `z` and the corresponding vector of
// OutputParameters::auxiliary.
template <Pass kPass>
__device__ PackedVector apply_epilogue(const OutputParameters& output, const Activation& activation,
                                       const Vector& z, PackedVector auxiliary,
                                       VectorSums& totals) {
  if constexpr (kPass == Pass::inference) {
    Vector result = unpack(auxiliary);
    result.add(output.auxiliary.values != nullptr ? -1 : 1, activation(z));
    return pack(result);
  } else {
    const PackedVector stored = pack(z);  // Sum the rounded values, which later kernels read.
    const Vector rounded = unpack(stored);
    if constexpr (kPass == Pass::training) {
      totals.add(rounded, rounded);
    } else {
      totals.add(activation.gradient(unpack(auxiliary), rounded), unpack(auxiliary));
    }
    return stored;
  }
}

// The distribution of a fragment's elements over lanes is unspecified. So the warp stages each row
// in shared memory, from which a lane reads eight channels of one or two pixels.
template <Pass kPass, typename Input, int kOutChannels>
__device__ void write_rows(const SharedLayout<Input, kOutChannels>& shared,
                           const OutputParameters& output, Tile tile,
                           const Accumulator (&sums)[kRowsPerWarp][kOutChannels / kTile],
                           VectorSums& totals) {
  constexpr int kStride = SharedLayout<Input, kOutChannels>::kStride;
  constexpr int kVectorCount = kOutChannels / kVectorSize;
  constexpr int kIterations = kTile * kVectorCount / kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int slice_channel = lane % kVectorCount * kVectorSize;
  const int channel = blockIdx.y * kOutChannels + slice_channel;
  const auto get_column = [&](int iteration) {
    return (iteration * kWarpSize + lane) / kVectorCount;
  };

  PackedVector auxiliaries[kRowsPerWarp][kIterations] = {};  // Loaded early, to hide latency.
  if (kPass != Pass::training && output.auxiliary.values != nullptr) {
#pragma unroll
    for (int i = 0; i < kRowsPerWarp * kIterations; ++i) {
      const int y = tile.top + warp * kRowsPerWarp + i / kIterations;
      const int x = tile.left + get_column(i % kIterations);
      if (!output.shape.contains(y, x)) continue;
      auxiliaries[i / kIterations][i % kIterations] = read_as<PackedVector>(
          output.auxiliary.values + output.shape.offset(tile.image, y, x) + channel);
    }
  }

  const Activation activation(output.auxiliary.norm, output.auxiliary.activation, channel);
  float* staging = shared.staging(warp);
#pragma unroll
  for (int i = 0; i < kRowsPerWarp; ++i) {
#pragma unroll
    for (int plane = 0; plane < kOutChannels / kTile; ++plane)
      wmma::store_matrix_sync(staging + plane * kTile, sums[i][plane], kStride,
                              wmma::mem_row_major);
    __syncwarp();
#pragma unroll
    for (int iteration = 0; iteration < kIterations; ++iteration) {
      const int row = warp * kRowsPerWarp + i;
      const int column = get_column(iteration);
      const int y = tile.top + row;
      const int x = tile.left + column;
      const bool has_pool = kPass == Pass::inference && output.has_pool;
      PackedVector result = {};
      if (output.shape.contains(y, x)) {
        Vector z = read_as<Vector>(staging + column * kStride + slice_channel);
        if constexpr (Input::kKernelHeight == kFoldedSize) {
          const float* border_correction =
              Border{output.shape, output.border_correction}.find_pixel(tile.image, y, x);
          if (border_correction != nullptr) z.add(-1, read_as<Vector>(border_correction + channel));
        }
        result = apply_epilogue<kPass>(output, activation, z, auxiliaries[i][iteration], totals);
        if (!has_pool)
          write_as(output.values + output.shape.offset(tile.image, y, x) + channel, result);
      }
      if (has_pool)
        write_as(shared.tile() + (row * kTile + column) * kOutChannels + slice_channel, result);
    }
    __syncwarp();
  }
}

// Pools `results`, [16, 16, kOutChannels] in shared memory.
template <int kOutChannels>
__device__ void write_pooled(const __nv_bfloat16* results, const OutputParameters& output,
                             Tile tile) {
  constexpr int kVectorCount = kOutChannels / kVectorSize;
  ImageShape32 pooled = output.shape;
  pooled.height = (pooled.height + 1) / 2;
  pooled.width = (pooled.width + 1) / 2;
  const int slice_channel = threadIdx.x % kVectorCount * kVectorSize;
  for (int pixel = threadIdx.x / kVectorCount; pixel < kPooledTile * kPooledTile;
       pixel += kBlockThreads / kVectorCount) {
    const int y = (tile.top + 1) / 2 + pixel / kPooledTile;
    const int x = (tile.left + 1) / 2 + pixel % kPooledTile;
    if (!pooled.contains(y, x)) continue;
    const Vector mean = compute_pooled(y, x, [&](int row, int column) {
      const int tile_offset = (row - tile.top) * kTile + column - tile.left;
      return unpack(read_as<PackedVector>(results + tile_offset * kOutChannels + slice_channel));
    });
    write_as(
        output.values + pooled.offset(tile.image, y, x) + blockIdx.y * kOutChannels + slice_channel,
        pack(mean));
  }
}

// A thread block computes kOutChannels output channels (a slice), starting at
// blockIdx.y * kOutChannels.
template <Pass kPass, int kOutChannels, typename Input>
__device__ void convolve_tiles(const Input& input, const BFloat16* weights, const Tiling& tiling,
                               const OutputParameters& output) {
  const SharedLayout<Input, kOutChannels> shared(input.channels());
  weights += int64_t{blockIdx.y} * shared.weights_size;
  for (int i = threadIdx.x * kVectorSize; i < shared.weights_size; i += kBlockThreads * kVectorSize)
    write_as(shared.weights() + i, read_as<PackedVector>(weights + i));

  const int warp = threadIdx.x / kWarpSize;
  VectorSums totals;
  for (int index = blockIdx.x; index < tiling.count; index += gridDim.x) {
    const Tile tile = tiling[index];
    Accumulator sums[kRowsPerWarp][kOutChannels / kTile];
#pragma unroll
    for (int i = 0; i < kRowsPerWarp * kOutChannels / kTile; ++i)
      wmma::fill_fragment(sums[i % kRowsPerWarp][i / kRowsPerWarp], 0.0F);
#pragma unroll 1
    for (int first_in = 0; first_in < input.channels(); first_in += kSliceChannels) {
      input.load(tile, first_in, shared.tile_channels, shared.tile());
      __syncthreads();
      multiply_rows(shared, input.channels(), first_in, warp * kRowsPerWarp, sums);
      __syncthreads();
    }
    write_rows<kPass>(shared, output, tile, sums, totals);
    if (kPass == Pass::inference && output.has_pool) {
      __syncthreads();
      write_pooled<kOutChannels>(shared.tile(), output, tile);
    }
    __syncthreads();
  }
  if constexpr (kPass != Pass::inference) {
    const int64_t part = int64_t{blockIdx.x} * kWarpsPerBlock + warp;
    totals.write_warp_totals(kOutChannels / kVectorSize,
                             output.partial_sums + (part * gridDim.y + blockIdx.y) * kOutChannels);
  }
}

// Up to three thread blocks share a multiprocessor, so that one computes while the others wait for
// memory.
template <Pass kPass, typename Input, int kOutChannels>
__global__ void __launch_bounds__(kBlockThreads, 3)
    conv_kernel(Input input, const BFloat16* weights, Tiling tiling, OutputParameters output) {
  if constexpr (kHasBf16Mma) convolve_tiles<kPass, kOutChannels>(input, weights, tiling, output);
}

// Indexes an f32 weight array by (kernel_index, in, out).
struct WeightView {
  enum class Layout {
    features,    // [out, in, 3, 3]
    transposed,  // As `features`, rotated by 180 degrees and with in and out swapped.
    pixels,      // [out, color, 3, 3]
    folded,      // FoldedConv::kernel
  };

  // For RGB input, `kernel_index` is a kernel row and `in` is (column, color).
  __device__ float operator()(int kernel_index, int in, int out, int in_channels,
                              int out_channels) const {
    if (layout == Layout::features) return values[(out * in_channels + in) * 9 + kernel_index];
    if (layout == Layout::transposed)
      return values[(in * out_channels + out) * 9 + 8 - kernel_index];
    const int used_channels = (layout == Layout::folded ? kFoldedSize : 3) * kRgbChannelCount;
    if (in >= used_channels) return 0;
    if (layout == Layout::folded)
      return values[(kernel_index * used_channels + in) * out_channels + out];
    return values[(out * kRgbChannelCount + in % kRgbChannelCount) * 9 + kernel_index * 3 +
                  in / kRgbChannelCount] /
           kMaxByteValue;
  }

  Layout layout;
  const float* values;
};

// Packs to [slice, part, kernel_index, in, stride], so that each slice is one thread block's
// SharedLayout::weights().
DeviceArray<BFloat16> pack_weights(WeightView view, int part_count, int kernel_area,
                                   int in_channels, int out_channels, int slice_channels,
                                   int stride) {
  const int size = out_channels / slice_channels * part_count * kernel_area * in_channels * stride;
  DeviceArray<BFloat16> buffer = allocate_array<BFloat16>(size);
  BFloat16* packed = buffer.get();
  for_each(size, [=] __device__(int index) {
    const int row = index / stride;
    const int out = row / in_channels / kernel_area / part_count * slice_channels + index % stride;
    float value = index % stride < slice_channels
                      ? view(row / in_channels % kernel_area, row % in_channels, out, in_channels,
                             out_channels)
                      : 0;
    if (row / in_channels / kernel_area % part_count == 1)
      value -= round_to_bf16(value);  // Part 1 is the rounding error of part 0.
    packed[index].bits = __bfloat16_as_ushort(__float2bfloat16(value));
  });
  return buffer;
}

template <Pass kPass, int kOutChannels, typename Input>
PartialSums convolve_slices(const Input& input, WeightView view, const ImageShape& shape,
                            OutputParameters output) {
  const SharedLayout<Input, kOutChannels> shared(input.channels());
  const DeviceArray<BFloat16> weights =
      pack_weights(view, Input::kWeightPartCount, Input::kKernelArea, input.channels(),
                   shape.channels, kOutChannels, shared.kStride);
  const auto kernel = conv_kernel<kPass, Input, kOutChannels>;
  const Tiling tiling =
      output.has_pool ? Tiling::make(shape, 2 * kPooledTile, -1) : Tiling::make(shape);
  const int slice_count = shape.channels / kOutChannels;
  const unsigned block_count = tiling.get_block_count(kernel, shared.bytes(), slice_count);
  PartialSums sums{nullptr, int64_t{block_count} * kWarpsPerBlock, shape.channels};
  if (kPass != Pass::inference)
    sums.values = allocate_array<ChannelSum>(sums.part_count * sums.channels);
  output.partial_sums = sums.values.get();
  launch(kernel, dim3(block_count, slice_count), kBlockThreads, shared.bytes(), input,
         weights.get(), tiling, output);
  return sums;
}

// Whether a multiprocessor has `shared_bytes` for each of two blocks.
bool fits_two_blocks(size_t shared_bytes) {
  const cudaDeviceProp& gpu = get_gpu_properties();
  return 2 * (shared_bytes + gpu.reservedSharedMemPerBlock) <= gpu.sharedMemPerMultiprocessor;
}

// `shape` is the output shape before pooling.
template <Pass kPass, typename Input>
PartialSums convolve(const Input& input, WeightView view, const ImageShape& shape,
                     const OutputParameters& output) {
  const bool use_full_slice =
      shape.channels >= kSliceChannels &&
      fits_two_blocks(SharedLayout<Input, kSliceChannels>(input.channels()).bytes());
  return use_full_slice ? convolve_slices<kPass, kSliceChannels>(input, view, shape, output)
                        : convolve_slices<kPass, kTile>(input, view, shape, output);
}

template <Pass kPass>
PartialSums forward(const BlockConv& conv, OutputParameters output) {
  using Layout = WeightView::Layout;
  if (conv.pixels == nullptr) {
    return convolve<kPass>(FeatureInput<ActivationReader, 3>(conv.input, conv.features),
                           {Layout::features, conv.weight}, conv.output(), output);
  }
  if (conv.filters == nullptr) {
    return convolve<kPass>(RgbInput<3>(conv.input, conv.pixels), {Layout::pixels, conv.weight},
                           conv.output(), output);
  }
  const FoldedConv folded = fold_filter_bank(conv);
  output.border_correction = folded.correction.get();
  return convolve<kPass>(RgbInput<kFoldedSize>(conv.input, conv.pixels),
                         {Layout::folded, folded.kernel.get()}, conv.output(), output);
}

}  // namespace

void forward_block_inference(const BlockConv& conv, const Epilogue& epilogue, BFloat16* output) {
  const ImageShape shape = conv.output();
  const ActivationView auxiliary{epilogue.minuend, epilogue.norm, epilogue.activation};
  forward<Pass::inference>(conv, {ImageShape32(shape), output, auxiliary, epilogue.has_pool});
  add_memory_traffic(
      count_input_bytes(conv) + (epilogue.minuend != nullptr ? count_bf16_bytes(shape) : 0) +
      count_bf16_bytes(epilogue.has_pool ? kFusedPool.output(shape, shape.channels) : shape));
}

PartialSums forward_block_training(const BlockConv& conv, BFloat16* z) {
  add_memory_traffic(count_input_bytes(conv) + count_bf16_bytes(conv.output()));
  return forward<Pass::training>(conv, {ImageShape32(conv.output()), z});
}

PartialSums compute_block_input_gradient(const BlockConv& conv, const OutputGradient& grad_z,
                                         BFloat16* gradient) {
  const bool has_norm = conv.features.norm != nullptr;
  add_memory_traffic(2 * count_bf16_bytes(conv.output()) +
                     (has_norm ? 2 : 1) * count_bf16_bytes(conv.input));
  return convolve<Pass::input_gradient>(
      FeatureInput<GradientReader, 3>(conv.output(), grad_z),
      {WeightView::Layout::transposed, conv.weight}, conv.input,
      {ImageShape32(conv.input), gradient, has_norm ? conv.features : ActivationView{}});
}

}  // namespace patchcraft::kernels::cuda
