// Emulates wmma fragments. The distribution of elements over lanes is unspecified, so kernels
// cannot access it here. Each lane stores eight accumulators of one row and all the operands that
// they need. The calls therefore exchange no data, and a kernel cannot rely on them as barriers.
#pragma once

#include <cuda_bf16.h>

namespace cuda_emulator {

struct LeftFragment {
  float row[16];
};
struct RightFragment {
  float columns[16][8];
};
struct AccumulatorFragment {
  float values[8];
};

void load(LeftFragment& operand, const __nv_bfloat16* matrix, unsigned stride, bool row_major);
void load(RightFragment& operand, const __nv_bfloat16* matrix, unsigned stride, bool row_major);
void store(const AccumulatorFragment& sums, float* matrix, unsigned stride);
void multiply_add(AccumulatorFragment& result, const LeftFragment& a, const RightFragment& b,
                  const AccumulatorFragment& c);

}  // namespace cuda_emulator

namespace nvcuda::wmma {

struct matrix_a {
  using LaneStorage = cuda_emulator::LeftFragment;
};
struct matrix_b {
  using LaneStorage = cuda_emulator::RightFragment;
};
struct accumulator {
  using LaneStorage = cuda_emulator::AccumulatorFragment;
};
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int kM, int kN, int kK, typename T, typename Layout = void>
struct fragment {
  static_assert(kM == 16 && kN == 16 && kK == 16);
  typename Use::LaneStorage lane_storage;
};

template <typename Use, typename Layout>
using operand_fragment = fragment<Use, 16, 16, 16, __nv_bfloat16, Layout>;
using accumulator_fragment = fragment<accumulator, 16, 16, 16, float>;

inline void fill_fragment(accumulator_fragment& target, float value) {
  for (float& sum : target.lane_storage.values) sum = value;
}

template <typename Use, typename Layout>
void load_matrix_sync(operand_fragment<Use, Layout>& target, const __nv_bfloat16* matrix,
                      unsigned stride) {
  cuda_emulator::load(target.lane_storage, matrix, stride, std::is_same_v<Layout, row_major>);
}

inline void store_matrix_sync(float* matrix, const accumulator_fragment& source, unsigned stride,
                              layout_t) {
  cuda_emulator::store(source.lane_storage, matrix, stride);
}

template <typename LayoutA, typename LayoutB>
void mma_sync(accumulator_fragment& result, const operand_fragment<matrix_a, LayoutA>& a,
              const operand_fragment<matrix_b, LayoutB>& b, const accumulator_fragment& c) {
  cuda_emulator::multiply_add(result.lane_storage, a.lane_storage, b.lane_storage, c.lane_storage);
}

}  // namespace nvcuda::wmma
