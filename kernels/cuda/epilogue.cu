// The pointwise and pooling kernels that follow the last convolution of a training sequence.
#include "kernels/cuda/vectors.cuh"

namespace patchcraft::kernels::cuda {
namespace {

constexpr int kThreads = 256;

// One thread's range in a grid-stride loop over pixels. Adjacent threads process adjacent channel
// vectors. 32-bit indices make the divisions several times cheaper.
struct GridStrideRange {
  __device__ explicit GridStrideRange(const ImageShape& shape)
      : vector_count(shape.channels / kVectorSize),
        channel(threadIdx.x % vector_count * kVectorSize),
        first(get_global_thread_index() / vector_count),
        step(get_grid_stride() / vector_count),
        end(shape.pixel_count()),
        height(shape.height),
        width(shape.width) {}

  __device__ int image(unsigned pixel) const { return pixel / width / height; }
  __device__ int y(unsigned pixel) const { return pixel / width % height; }
  __device__ int x(unsigned pixel) const { return pixel % width; }

  int vector_count;
  int channel;
  unsigned first;
  unsigned step;
  unsigned end;
  unsigned height;
  unsigned width;
};

template <typename Kernel>
unsigned get_block_count(const ImageShape& shape, Kernel kernel) {
  return std::min(divide_rounding_up(shape.size() / kVectorSize, kThreads),
                  count_resident_blocks(reinterpret_cast<const void*>(kernel), kThreads, 0));
}

__global__ void store_kernel(ImageShape shape, ActivationView input, const BFloat16* minuend,
                             BFloat16* output) {
  const GridStrideRange range(shape);
  const Activation activation(input.norm, input.activation, range.channel);
  for (unsigned pixel = range.first; pixel < range.end; pixel += range.step) {
    const int64_t offset = pixel * shape.channels + range.channel;
    Vector result = minuend != nullptr ? unpack(read_as<PackedVector>(minuend + offset)) : Vector{};
    result.add(minuend != nullptr ? -1 : 1,
               activation(unpack(read_as<PackedVector>(input.values + offset))));
    write_as(output + offset, pack(result));
  }
}

__global__ void pool_kernel(ImageShape shape, ImageShape pooled, ActivationView input,
                            BFloat16* output) {
  const GridStrideRange range(pooled);
  const Activation activation(input.norm, input.activation, range.channel);
  for (unsigned pixel = range.first; pixel < range.end; pixel += range.step) {
    const BFloat16* image = input.values + shape.offset(range.image(pixel), 0) + range.channel;
    const Vector mean = compute_pooled(range.y(pixel), range.x(pixel), [&](int y, int x) {
      if (!shape.contains(y, x)) return Vector{};
      return activation(unpack(read_as<PackedVector>(image + shape.offset(0, y, x))));
    });
    write_as(output + pixel * shape.channels + range.channel, pack(mean));
  }
}

// The gradient of the pool's input at (y, x). An even coordinate is in one pooling window, an odd
// coordinate in two.
__device__ Vector compute_unpooled_gradient(const ImageShape& pooled, const BFloat16* image, int y,
                                            int x) {
  Vector gradient = {};
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int dy = corner / 2;
    const int dx = corner % 2;
    if (dy > y % 2 || dx > x % 2 || !pooled.contains(y / 2 + dy, x / 2 + dx)) continue;
    gradient.add(1.0F / 9,
                 unpack(read_as<PackedVector>(image + pooled.offset(0, y / 2 + dy, x / 2 + dx))));
  }
  return gradient;
}

__global__ void backward_kernel(ImageShape shape, ImageShape pooled, ActivationView output,
                                const BFloat16* grad_output, BFloat16* unpooled,
                                ChannelSum* partial_sums) {
  const GridStrideRange range(shape);
  const Activation activation(output.norm, output.activation, range.channel);
  VectorSums sums;
  for (unsigned pixel = range.first; pixel < range.end; pixel += range.step) {
    const int64_t offset = pixel * shape.channels + range.channel;
    const Vector z = unpack(read_as<PackedVector>(output.values + offset));
    PackedVector gradient;
    if (unpooled != nullptr) {
      const BFloat16* image = grad_output + pooled.offset(range.image(pixel), 0) + range.channel;
      gradient = pack(compute_unpooled_gradient(pooled, image, range.y(pixel), range.x(pixel)));
      write_as(unpooled + offset, gradient);
    } else {
      gradient = read_as<PackedVector>(grad_output + offset);
    }
    sums.add(activation.gradient(z, unpack(gradient)), z);
  }
  sums.write_warp_totals(range.vector_count,
                         partial_sums + get_global_thread_index() / kWarpSize * shape.channels);
}

}  // namespace

void store_activated(const ImageShape& shape, const ActivationView& input, const BFloat16* minuend,
                     BFloat16* output) {
  launch(store_kernel, get_block_count(shape, store_kernel), kThreads, 0, shape, input, minuend,
         output);
  add_memory_traffic((minuend != nullptr ? 3 : 2) * count_bf16_bytes(shape));
}

void pool_activated(const ImageShape& shape, const ActivationView& input, BFloat16* output) {
  const ImageShape pooled = kFusedPool.output(shape, shape.channels);
  launch(pool_kernel, get_block_count(pooled, pool_kernel), kThreads, 0, shape, pooled, input,
         output);
  add_memory_traffic(count_bf16_bytes(shape) + count_bf16_bytes(pooled));
}

PartialSums compute_backward_sums(const ImageShape& shape, const ActivationView& output,
                                  const BFloat16* grad_output, BFloat16* unpooled) {
  const ImageShape pooled = kFusedPool.output(shape, shape.channels);
  const unsigned block_count = get_block_count(shape, backward_kernel);
  const int64_t warp_count = int64_t{block_count} * kThreads / kWarpSize;
  PartialSums sums{allocate_array<ChannelSum>(warp_count * shape.channels), warp_count,
                   shape.channels};
  launch(backward_kernel, block_count, kThreads, 0, shape, pooled, output, grad_output, unpooled,
         sums.values.get());
  add_memory_traffic(2 * count_bf16_bytes(shape) +
                     (unpooled != nullptr ? count_bf16_bytes(pooled) : 0));
  return sums;
}

}  // namespace patchcraft::kernels::cuda
