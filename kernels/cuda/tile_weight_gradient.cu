// The weight gradient of a convolution on tensor cores. For each kernel position and each row of a
// tile, [16 input channels, 16 pixels] x [16 pixels, 16 output channels] is added to the gradient.
#include "kernels/cuda/fold.cuh"

namespace patchcraft::kernels::cuda {
namespace {

using GradientInput = FeatureInput<GradientReader, 1>;

// A thread block computes up to 32 input x 32 output channels, and a warp 16 x 16 of them. If that
// needs fewer than four warps, several groups of warps divide the tile's rows.
struct WarpPartition {
  WarpPartition(int total_in_channels, int total_out_channels)
      : in_channels(total_in_channels < kSliceChannels ? total_in_channels : kSliceChannels),
        out_channels(total_out_channels < kSliceChannels ? total_out_channels : kSliceChannels),
        warps_per_group(in_channels / kTile * (out_channels / kTile)),
        group_count(kWarpsPerBlock / warps_per_group) {}

  int in_channels;
  int out_channels;
  int warps_per_group;
  int group_count;
};

// Accumulates kRowsPerWarp rows. `inputs` and `grad_output` point to the first of them, in this
// warp's planes.
template <typename Input>
__device__ void accumulate_rows(const __nv_bfloat16* inputs, const __nv_bfloat16* grad_output,
                                Accumulator (&sums)[Input::kKernelHeight][Input::kKernelWidth]) {
  MatrixFragment<wmma::matrix_b, wmma::row_major> fragments[kRowsPerWarp];
#pragma unroll
  for (int y = 0; y < kRowsPerWarp; ++y)
    load_shared(fragments[y], grad_output + GradientInput::offset(0, y, 0), kTile);
#pragma unroll
  for (int row = 0; row < kRowsPerWarp + Input::kKernelHeight - 1; ++row) {
#pragma unroll
    for (int dx = 0; dx < Input::kKernelWidth; ++dx) {
      MatrixFragment<wmma::matrix_a, wmma::col_major> transposed;
      load_shared(transposed, inputs + Input::offset(0, row, dx), kTile);
#pragma unroll
      for (int y = 0; y < kRowsPerWarp; ++y) {
        const int dy = row - y;
        if (dy >= 0 && dy < Input::kKernelHeight)
          wmma::mma_sync(sums[dy][dx], transposed, fragments[y], sums[dy][dx]);
      }
    }
  }
}

// The accumulators stay in registers across tiles. Each warp group writes one partial sum,
// [kernel_index, in, out].
template <typename Input>
__device__ void accumulate_tiles(const Input& input, const GradientInput& grad_output,
                                 const Tiling& tiling, const WarpPartition& partition,
                                 float* partial_sums) {
  const int in_channels = input.channels();
  const int out_channels = grad_output.channels();
  const int first_in = blockIdx.y * kSliceChannels;
  const int first_out = blockIdx.z * kSliceChannels;
  const int warp = threadIdx.x / kWarpSize;
  const int group = warp / partition.warps_per_group;
  const int in = warp % partition.warps_per_group % (partition.in_channels / kTile) * kTile;
  const int out = warp % partition.warps_per_group / (partition.in_channels / kTile) * kTile;
  auto* inputs = reinterpret_cast<__nv_bfloat16*>(shared_memory);
  __nv_bfloat16* grad_z_tile = inputs + Input::size(partition.in_channels);

  Accumulator sums[Input::kKernelHeight][Input::kKernelWidth];
#pragma unroll
  for (int kernel_index = 0; kernel_index < Input::kKernelArea; ++kernel_index)
    wmma::fill_fragment(
        sums[kernel_index / Input::kKernelWidth][kernel_index % Input::kKernelWidth], 0.0F);
  for (int index = blockIdx.x; index < tiling.count; index += gridDim.x) {
    const Tile tile = tiling[index];
    input.load(tile, first_in, partition.in_channels, inputs);
    grad_output.load(tile, first_out, partition.out_channels, grad_z_tile);
    __syncthreads();
#pragma unroll 1
    for (int top = group * kRowsPerWarp; top < kTile; top += partition.group_count * kRowsPerWarp) {
      accumulate_rows<Input>(inputs + Input::offset(in, top, 0),
                             grad_z_tile + GradientInput::offset(out, top, 0), sums);
    }
    __syncthreads();
  }

  const int64_t part = int64_t{blockIdx.x} * partition.group_count + group;
#pragma unroll
  for (int kernel_index = 0; kernel_index < Input::kKernelArea; ++kernel_index) {
    const int64_t row = (part * Input::kKernelArea + kernel_index) * in_channels + first_in + in;
    wmma::store_matrix_sync(
        partial_sums + row * out_channels + first_out + out,
        sums[kernel_index / Input::kKernelWidth][kernel_index % Input::kKernelWidth], out_channels,
        wmma::mem_row_major);
  }
}

template <typename Input>
__global__ void __launch_bounds__(kBlockThreads, 3)
    gradient_kernel(Input input, GradientInput grad_output, Tiling tiling, WarpPartition partition,
                    float* partial_sums) {
  if constexpr (kHasBf16Mma) accumulate_tiles(input, grad_output, tiling, partition, partial_sums);
}

// Calls store(kernel_index, in, out, gradient) on the GPU for each weight.
template <typename Input, typename Store>
void compute_weight_gradient(const Input& input, const BlockConv& conv,
                             const OutputGradient& grad_z, const Store& store) {
  const int in_channels = input.channels();
  const int out_channels = conv.out_channels;
  const WarpPartition partition(in_channels, out_channels);
  const size_t shared_bytes = sizeof(BFloat16) * (Input::size(partition.in_channels) +
                                                  GradientInput::size(partition.out_channels));
  const Tiling tiling = Tiling::make(conv.input);
  dim3 blocks(1, in_channels / partition.in_channels, out_channels / partition.out_channels);
  blocks.x = tiling.get_block_count(gradient_kernel<Input>, shared_bytes, blocks.y * blocks.z);

  const int64_t part_count = int64_t{blocks.x} * partition.group_count;
  const int size = Input::kKernelArea * in_channels * out_channels;
  const auto buffer = allocate_array<float>(part_count * size);
  float* partial_sums = buffer.get();
  launch(gradient_kernel<Input>, blocks, kBlockThreads, shared_bytes, input,
         GradientInput(conv.output(), grad_z), tiling, partition, partial_sums);
  sum_columns<double>(
      part_count, size,
      [=] __device__(int64_t part, int64_t i) { return partial_sums[part * size + i]; },
      [=] __device__(int i, double sum) {
        store(i / out_channels / in_channels, i / out_channels % in_channels, i % out_channels,
              sum);
      });
}

}  // namespace

void compute_block_weight_gradient(const BlockConv& conv, const OutputGradient& grad_z,
                                   float* gradient) {
  add_memory_traffic(count_input_bytes(conv) + 2 * count_bf16_bytes(conv.output()));
  const int in_channels = conv.input.channels;
  const int out_channels = conv.out_channels;
  if (conv.pixels == nullptr) {
    const auto store = [=] __device__(int kernel_index, int in, int out, double sum) {
      gradient[(out * in_channels + in) * 9 + kernel_index] = sum;
    };
    compute_weight_gradient(FeatureInput<ActivationReader, 3>(conv.input, conv.features), conv,
                            grad_z, store);
  } else if (conv.filters == nullptr) {
    // `kernel_index` is a kernel row, and `in` is (column, color).
    const auto store = [=] __device__(int kernel_index, int in, int out, double sum) {
      if (in >= RgbInput<3>::kUsedChannels) return;
      gradient[(out * kRgbChannelCount + in % kRgbChannelCount) * 9 + kernel_index * 3 +
               in / kRgbChannelCount] = sum / kMaxByteValue;
    };
    compute_weight_gradient(RgbInput<3>(conv.input, conv.pixels), conv, grad_z, store);
  } else {
    constexpr int kUsedChannels = RgbInput<kFoldedSize>::kUsedChannels;
    const auto buffer = allocate_array<double>(int64_t{kFoldedSize} * kUsedChannels * out_channels);
    double* grad_kernel = buffer.get();
    const auto store = [=] __device__(int kernel_index, int in, int out, double sum) {
      if (in < kUsedChannels)
        grad_kernel[(kernel_index * kUsedChannels + in) * out_channels + out] = sum;
    };
    compute_weight_gradient(RgbInput<kFoldedSize>(conv.input, conv.pixels), conv, grad_z, store);
    fold_filter_bank_backward(conv, grad_z, grad_kernel, gradient);
  }
}

}  // namespace patchcraft::kernels::cuda
