// Matrix products in f32, on cuBLAS.
#pragma once

#include <cstdint>

namespace patchcraft::kernels::cuda {

// `row_count` and `column_count` describe the row-major storage; height() and width() are the
// dimensions after the optional transposition.
struct Matrix {
  const float* values;
  int64_t row_count;
  int64_t column_count;
  bool transposed = false;

  Matrix transpose() const { return {values, row_count, column_count, true}; }
  int64_t height() const { return transposed ? column_count : row_count; }
  int64_t width() const { return transposed ? row_count : column_count; }
};

// product = alpha * a b + beta * product
void multiply_matrices(const Matrix& a, const Matrix& b, float* product, float beta = 0,
                       float alpha = 1);

}  // namespace patchcraft::kernels::cuda
