// The input layout of the tensor-core kernels. A thread block of four warps processes one tile of
// 16x16 pixels at a time, and copies it with its halo into shared memory as
//
//     [plane, row, column, 16 channels]
//
// A plane is a group of 16 channels. Sixteen pixels of a row in one plane are a 16x16 matrix, and
// the matrix of another kernel position differs only in its address. So no im2col buffer is needed
// (implicit GEMM), and every address is a multiple of 32 bytes, as wmma requires.
#pragma once

#include <mma.h>

#include <type_traits>

#include "kernels/cuda/vectors.cuh"

namespace patchcraft::kernels::cuda {

namespace wmma = nvcuda::wmma;

// Below compute capability 8.0 the kernels are compiled empty, and check_bf16_support() throws.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasBf16Mma = false;
#else
constexpr bool kHasBf16Mma = true;
#endif

constexpr int kTile = 16;  // Also the matrix size and the channel count of a plane.
constexpr int kWarpsPerBlock = 4;
constexpr int kRowsPerWarp = 4;     // A warp's output rows share their input loads.
constexpr int kSliceChannels = 32;  // The maximum output channel count of a thread block.
constexpr int kBlockThreads = kWarpsPerBlock * kWarpSize;

template <typename Use, typename Layout>
using MatrixFragment = wmma::fragment<Use, kTile, kTile, kTile, __nv_bfloat16, Layout>;
using Accumulator = wmma::fragment<wmma::accumulator, kTile, kTile, kTile, float>;

// wmma::load_matrix_sync from shared memory. For bf16, nvcc loses the address space and emits four
// loads and four transposing moves instead of this one instruction.
template <typename Use, typename Layout>
__device__ void load_shared(MatrixFragment<Use, Layout>& fragment, const __nv_bfloat16* matrix,
                            int stride) {
#ifdef __CUDA_ARCH__
  auto* words = reinterpret_cast<unsigned*>(fragment.x);
  const auto shared_address = static_cast<unsigned>(__cvta_generic_to_shared(matrix));
#define PATCHCRAFT_LOAD(form)                                                         \
  asm volatile("wmma.load." form ".m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])       \
               : "r"(shared_address), "r"(stride)                                     \
               : "memory")
  if constexpr (std::is_same_v<Use, wmma::matrix_b>) {
    static_assert(std::is_same_v<Layout, wmma::row_major>);
    PATCHCRAFT_LOAD("b.sync.aligned.row");
  } else if constexpr (std::is_same_v<Layout, wmma::row_major>) {
    PATCHCRAFT_LOAD("a.sync.aligned.row");
  } else {
    PATCHCRAFT_LOAD("a.sync.aligned.col");
  }
#undef PATCHCRAFT_LOAD
#else
  wmma::load_matrix_sync(fragment, matrix, stride);
#endif
}

struct Tile {
  int image;
  int top;
  int left;
};

// The tiles of a batch. A thread block processes every gridDim.x-th tile, so the summation order is
// fixed.
struct Tiling {
  int row_count;
  int column_count;
  int count;
  int step;    // The distance between adjacent tiles, in pixels.
  int origin;  // The first tile's top and left coordinate.

  static Tiling make(const ImageShape& shape, int step = kTile, int origin = 0) {
    const int row_count = divide_rounding_up(shape.height, step);
    const int column_count = divide_rounding_up(shape.width, step);
    return {row_count, column_count, static_cast<int>(shape.batch * row_count * column_count), step,
            origin};
  }

  __device__ Tile operator[](int i) const {
    return {i / column_count / row_count, origin + i / column_count % row_count * step,
            origin + i % column_count * step};
  }

  // gridDim.x such that all thread blocks are resident, given gridDim.y * gridDim.z = slice_count.
  template <typename Kernel>
  unsigned get_block_count(Kernel kernel, size_t shared_bytes, int slice_count) const {
    const int64_t resident_block_count =
        count_resident_blocks(reinterpret_cast<const void*>(kernel), kBlockThreads, shared_bytes);
    return std::clamp<int64_t>(resident_block_count / slice_count, 1, count);
  }
};

// An ImageShape with 32-bit members, which saves registers and instructions. The batch must have
// fewer than 2^31 pixels.
struct ImageShape32 {
  explicit ImageShape32(const ImageShape& shape)
      : height(shape.height), width(shape.width), channels(shape.channels) {}

  __device__ bool contains(int y, int x) const {
    return y >= 0 && y < height && x >= 0 && x < width;
  }
  __device__ int64_t offset(int image, int y, int x) const {
    return int64_t{(image * height + y) * width + x} * channels;
  }

  int height;
  int width;
  int channels;
};

template <int kHeight, int kWidth>
struct TileLayout {
  static constexpr int kKernelHeight = kHeight;
  static constexpr int kKernelWidth = kWidth;
  static constexpr int kKernelArea = kKernelHeight * kKernelWidth;
  static constexpr int kRowCount = kTile + kKernelHeight - 1;
  static constexpr int kColumnCount = kTile + kKernelWidth - 1;

  // The padding avoids bank conflicts between two planes that are written together.
  static constexpr int kPlaneSize = kRowCount * kColumnCount * kTile + 32;

  __host__ __device__ static constexpr int size(int channels) {
    return channels / kTile * kPlaneSize;
  }
  __device__ static int offset(int channel, int row, int column) {
    return channel / kTile * kPlaneSize + (row * kColumnCount + column) * kTile + channel % kTile;
  }
};

// FeatureInput and RgbInput share an interface. All threads of a block call load(), which copies
// channels [first, first + count) of a tile to shared memory, with zeros outside the image.

template <typename Reader, int kSize>
struct FeatureInput : TileLayout<kSize, kSize> {
  using Layout = TileLayout<kSize, kSize>;
  static constexpr int kWeightPartCount = 1;  // The bf16 values per weight; see RgbInput.

  FeatureInput(const ImageShape& shape, const typename Reader::Source& source)
      : shape(shape), source(source) {}

  __host__ __device__ int channels() const { return shape.channels; }

  __device__ void load(Tile tile, int first, int count, __nv_bfloat16* shared) const {
    constexpr int kPixelCount = Layout::kRowCount * Layout::kColumnCount;
    const int vector_count = count / kVectorSize;
    const int channel = threadIdx.x % vector_count * kVectorSize;
    const int step = kBlockThreads / vector_count;
    const Reader reader(source, first + channel);
#pragma unroll 1
    for (int start = threadIdx.x / vector_count; start < kPixelCount;
         start += Reader::kLoadsInFlight * step) {
      typename Reader::Fetched fetched[Reader::kLoadsInFlight] = {};
      bool is_inside[Reader::kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < Reader::kLoadsInFlight; ++i) {
        const int pixel = start + i * step;
        const int y = tile.top - kSize / 2 + pixel / Layout::kColumnCount;
        const int x = tile.left - kSize / 2 + pixel % Layout::kColumnCount;
        is_inside[i] = pixel < kPixelCount && shape.contains(y, x);
        if (is_inside[i]) fetched[i] = reader.fetch(shape.offset(tile.image, y, x));
      }
#pragma unroll
      for (int i = 0; i < Reader::kLoadsInFlight; ++i) {
        const int pixel = start + i * step;
        if (pixel >= kPixelCount) break;
        PackedVector value = {};
        if (is_inside[i]) value = reader.compute(fetched[i]);
        write_as(shared + Layout::offset(channel, 0, pixel), value);
      }
    }
  }

  ImageShape32 shape;
  typename Reader::Source source;
};

// Pixels are scaled from 0..1 to 0..255, whose integers are exact in bf16. The weights are divided
// by 255 to compensate.
constexpr float kMaxByteValue = 255;
__device__ inline float to_byte_value(float pixel) {
  return round_to_bf16(kMaxByteValue * pixel);
}

// Three channels would leave most of a plane empty. So a pixel's "channels" are the kSize * 3
// values of the kernel row centered on it, padded with zeros, and the kernel is kSize x 1.
//
// A noise residual is a small difference of large products, for which the 8 significant bits of
// bf16 weights are insufficient. Each weight is therefore the sum of two bf16 parts.
template <int kSize>
struct RgbInput : TileLayout<kSize, 1> {
  using Layout = TileLayout<kSize, 1>;
  static constexpr int kWeightPartCount = 2;
  static constexpr int kUsedChannels = kSize * kRgbChannelCount;
  static constexpr int kChannels = divide_rounding_up(kUsedChannels, kTile) * kTile;

  RgbInput(const ImageShape& shape, const float* pixels) : shape(shape), pixels(pixels) {}

  __host__ __device__ int channels() const { return kChannels; }

  __device__ void load(Tile tile, int /*first*/, int /*count*/, __nv_bfloat16* shared) const {
    constexpr int kVectorCount = kChannels / kVectorSize;
    const int channel = threadIdx.x % kVectorCount * kVectorSize;
#pragma unroll 4
    for (int pixel = threadIdx.x / kVectorCount; pixel < Layout::kRowCount * kTile;
         pixel += kBlockThreads / kVectorCount) {
      const int y = tile.top - kSize / 2 + pixel / kTile;
      const int start = (tile.left - kSize / 2 + pixel % kTile) * kRgbChannelCount + channel;
      Vector byte_values = {};
      if (shape.contains(y, 0)) {
        const float* row = pixels + shape.offset(tile.image, y, 0);
#pragma unroll
        for (int i = 0; i < kVectorSize; ++i) {
          if (channel + i < kUsedChannels && start + i >= 0 &&
              start + i < shape.width * kRgbChannelCount)
            byte_values[i] = kMaxByteValue * row[start + i];
        }
      }
      write_as(shared + Layout::offset(channel, 0, pixel), pack(byte_values));
    }
  }

  ImageShape32 shape;
  const float* pixels;
};

inline int64_t count_input_bytes(const BlockConv& conv) {
  return count_bf16_bytes(conv.input) * (conv.pixels != nullptr ? 2 : 1);
}

}  // namespace patchcraft::kernels::cuda
