// Matrix products, and kernels that only rearrange elements.
#include <algorithm>

#include "kernels/eigen/kernels.h"
#include "kernels/eigen/views.h"

namespace patchcraft::kernels::eigen {
namespace {

template <typename T>
void matmul(const MatmulShape& shape, const T* left, const T* right, T* output) {
  constexpr int64_t kBlockRows = 64;  // Fixed, so that results do not depend on the thread count.
  parallel_for(divide_rounding_up(shape.rows, kBlockRows), [&](int64_t block) {
    const int64_t first_row = block * kBlockRows;
    const int64_t row_count = std::min(kBlockRows, shape.rows - first_row);
    as_matrix(output + first_row * shape.columns, row_count, shape.columns).noalias() =
        as_matrix(left + first_row * shape.inner, row_count, shape.inner) *
        as_matrix(right, shape.inner, shape.columns);
  });
}

template <typename T>
void transpose(const AxisShape& shape, const T* input, T* output) {
  parallel_for(shape.outer, [&](int64_t matrix) {
    const int64_t offset = matrix * shape.length * shape.inner;
    as_matrix(output + offset, shape.inner, shape.length) =
        as_matrix(input + offset, shape.length, shape.inner).transpose();
  });
}

template <typename T>
void copy_block(const BlockCopy& block, const T* source, T* destination) {
  parallel_for(block.rows, [&](int64_t row) {
    std::copy_n(source + block.source.offset(row), block.columns,
                destination + block.destination.offset(row));
  });
}

}  // namespace

template <typename T>
void register_matrix_kernels(KernelTable& table) {
  table.matmul.function = matmul<T>;
  table.transpose.function = transpose<T>;
  table.copy_block.function = copy_block<T>;
}

template void register_matrix_kernels<float>(KernelTable&);
template void register_matrix_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
