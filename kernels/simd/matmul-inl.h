// The matrix multiplication microkernel, in which a convolution spends most of its time.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// A block of accumulators must fit in the vector registers: 32 with AVX-512 and NEON, otherwise 16.
inline constexpr int kBlockRows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

// out[r, :] = sum over k of left[r * row_stride + k * depth_stride] * right[k, :].
// The row stride of `right` and `out` is `column_count`.
struct MatmulArguments {
  const float* left;
  int64_t row_stride;
  int64_t depth_stride;
  int64_t depth;
  const float* right;
  int64_t column_count;
  float* out;
};

enum class OutputMode { store, add };

// Computes kRows x (kVectorCount * kLanes) outputs, starting at (row, column).
template <int kRows, int kVectorCount, OutputMode kMode>
HWY_INLINE void multiply_block(const MatmulArguments& product, int64_t row, int64_t column) {
  const float* left = product.left + row * product.row_stride;
  Vector sums[kRows][kVectorCount];
  PATCHCRAFT_UNROLL
  for (int i = 0; i < kRows * kVectorCount; ++i)
    sums[i / kVectorCount][i % kVectorCount] = splat(0);
  PATCHCRAFT_UNROLL_BY_4
  for (int64_t k = 0; k < product.depth; ++k) {
    Vector right[kVectorCount];
    PATCHCRAFT_UNROLL
    for (int v = 0; v < kVectorCount; ++v)
      right[v] = load(product.right + k * product.column_count + column + v * kLanes);
    PATCHCRAFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector value = splat(left[r * product.row_stride + k * product.depth_stride]);
      PATCHCRAFT_UNROLL
      for (int v = 0; v < kVectorCount; ++v) sums[r][v] = hn::MulAdd(value, right[v], sums[r][v]);
    }
  }
  PATCHCRAFT_UNROLL
  for (int i = 0; i < kRows * kVectorCount; ++i) {
    float* out = product.out + (row + i / kVectorCount) * product.column_count + column +
                 i % kVectorCount * kLanes;
    const Vector sum = sums[i / kVectorCount][i % kVectorCount];
    store(kMode == OutputMode::add ? hn::Add(sum, load(out)) : sum, out);
  }
}

template <int kRows, OutputMode kMode>
HWY_INLINE void multiply_rows(const MatmulArguments& product, int64_t row) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= product.column_count; column += 2 * kLanes) {
    multiply_block<kRows, 2, kMode>(product, row, column);
  }
  if (2 * kLanes > kChannelBlock && column < product.column_count) {
    multiply_block<kRows, 1, kMode>(product, row, column);
  }
}

// `row_count` is rounded up to a multiple of 4, so `left` and `out` need that capacity. The
// summation order is the same for every block size.
template <OutputMode kMode = OutputMode::store>
HWY_INLINE void multiply(int64_t row_count, const MatmulArguments& product,
                         Prefetcher& prefetcher) {
  for (int64_t row = 0; row < row_count; row += kBlockRows) {
    prefetcher.step();
    row_count - row > 4 ? multiply_rows<kBlockRows, kMode>(product, row)
                        : multiply_rows<4, kMode>(product, row);
  }
}

// The number of Prefetcher::step() calls in multiply().
constexpr int64_t count_prefetch_steps(int64_t row_count) {
  return divide_rounding_up(row_count, kBlockRows);
}

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
