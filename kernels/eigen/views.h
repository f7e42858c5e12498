// Non-owning Eigen views of row-major arrays.
#pragma once

#include <Eigen/Core>
#include <cstdint>

namespace patchcraft::kernels::eigen {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <typename T>
using Row = Eigen::Matrix<T, 1, Eigen::Dynamic>;

template <typename T>
Eigen::Map<const Matrix<T>> as_matrix(const T* data, int64_t row_count, int64_t column_count) {
  return {data, row_count, column_count};
}

template <typename T>
Eigen::Map<Matrix<T>> as_matrix(T* data, int64_t row_count, int64_t column_count) {
  return {data, row_count, column_count};
}

template <typename T>
Eigen::Map<const Row<T>> as_row(const T* data, int64_t size) {
  return {data, size};
}

template <typename T>
Eigen::Map<Row<T>> as_row(T* data, int64_t size) {
  return {data, size};
}

}  // namespace patchcraft::kernels::eigen
