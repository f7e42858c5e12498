// Matrix products, and kernels that only rearrange elements.
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

void matmul(const MatmulShape& shape, const float* left, const float* right, float* output) {
  multiply_matrices({left, shape.rows, shape.inner}, {right, shape.inner, shape.columns}, output);
}

void transpose(const AxisShape& shape, const float* input, float* output) {
  for_each(shape.size(), [=] __device__(int64_t i) {
    output[shape.get_reduced_index(i) * shape.length + i / shape.inner % shape.length] = input[i];
  });
}

void copy_block(const BlockCopy& block, const float* source, float* destination) {
  for_each(block.rows * block.columns, [=] __device__(int64_t i) {
    const int64_t row = i / block.columns;
    const int64_t column = i % block.columns;
    destination[block.destination.offset(row, column)] = source[block.source.offset(row, column)];
  });
}

}  // namespace

void register_matrix_kernels(KernelTable& table) {
  table.matmul.function = matmul;
  table.transpose.function = transpose;
  table.copy_block.function = copy_block;
}

}  // namespace patchcraft::kernels::cuda
