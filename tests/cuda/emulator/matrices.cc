// Emulates wmma and cuBLAS matrix products. They check their own bounds and are built without
// sanitizers, which would make them dominate the test time.
#include <cublas_v2.h>
#include <mma.h>

#include <vector>

#include "tests/cuda/emulator/emulator.h"

namespace cuda_emulator {
namespace {

// The row and first column of a lane's accumulators.
size_t get_lane_row(int lane) {
  return lane * 5 % 16;
}
size_t get_lane_column(int lane) {
  return lane < 16 ? 8 : 0;
}

// The CUDA programming guide requires an address that is a multiple of 32 bytes and a stride that
// is a multiple of 16 bytes. The PTX manual also requires the stride to be a multiple of the
// fragment size, 32 bytes for f32 accumulators. Returns the lane index, or -1 on error.
template <typename T>
int validate_and_get_lane(const T* matrix, unsigned stride) {
  const auto address = reinterpret_cast<uintptr_t>(matrix);
  const int lane = record_collective_call(address * 1024 + stride);
  const size_t size = (size_t{15} * stride + 16) * sizeof(T);
  if (address % 32 != 0 || stride % 8 != 0 || stride < 16) {
    report_error("a matrix is misaligned");
  } else if (!is_shared_memory(matrix, size) && !is_device_memory(matrix, size)) {
    report_error("a matrix is out of bounds");
  } else {
    return lane;
  }
  return -1;
}

// Whether a column-major matrix has a valid stride and is in device memory.
bool is_valid_matrix(const float* matrix, int rows, int columns, int stride) {
  return rows > 0 && columns > 0 && stride >= rows &&
         is_device_memory(matrix, (size_t{1} * stride * (columns - 1) + rows) * sizeof(float));
}

}  // namespace

void load(LeftFragment& operand, const __nv_bfloat16* matrix, unsigned stride, bool row_major) {
  if (settings.shifted_loads) matrix += stride;
  const int lane = validate_and_get_lane(matrix, stride);
  for (size_t k = 0; lane >= 0 && k < 16; ++k) {
    operand.row[k] = __bfloat162float(
        matrix[row_major ? get_lane_row(lane) * stride + k : k * stride + get_lane_row(lane)]);
  }
}

void load(RightFragment& operand, const __nv_bfloat16* matrix, unsigned stride, bool row_major) {
  const int lane = validate_and_get_lane(matrix, stride);
  if (!row_major) report_error("a column-major right operand is not implemented");
  for (size_t k = 0; lane >= 0 && k < 16; ++k) {
    for (size_t i = 0; i < 8; ++i)
      operand.columns[k][i] = __bfloat162float(matrix[k * stride + get_lane_column(lane) + i]);
  }
}

void store(const AccumulatorFragment& sums, float* matrix, unsigned stride) {
  const int lane = validate_and_get_lane(matrix, stride);
  for (size_t i = 0; lane >= 0 && i < 8; ++i)
    matrix[get_lane_row(lane) * stride + get_lane_column(lane) + i] = sums.values[i];
}

void multiply_add(AccumulatorFragment& result, const LeftFragment& a, const RightFragment& b,
                  const AccumulatorFragment& c) {
  record_collective_call(0);
  AccumulatorFragment sums = c;
  for (int k = 0; k < 16; ++k) {
    for (int i = 0; i < 8; ++i) sums.values[i] += a.row[k] * b.columns[k][i];
  }
  result = sums;
}

}  // namespace cuda_emulator

struct Blas {
  cudaStream_t stream = nullptr;
};

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "rejected by the CUDA emulator";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new Blas;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  using cuda_emulator::is_valid_matrix;
  const bool is_a_untransposed = op_a == CUBLAS_OP_N;
  const bool is_b_untransposed = op_b == CUBLAS_OP_N;
  if (!(is_a_untransposed ? is_valid_matrix(a, m, k, lda) : is_valid_matrix(a, k, m, lda)) ||
      !(is_b_untransposed ? is_valid_matrix(b, k, n, ldb) : is_valid_matrix(b, n, k, ldb)) ||
      !is_valid_matrix(c, m, n, ldc)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  cuda_emulator::enqueue(handle->stream, [=, alpha_value = *alpha, beta_value = *beta] {
    std::vector<float> left(int64_t{m} * k);  // op_a(a), so that the inner loop vectorizes.
    for (int64_t l = 0; l < k; ++l) {
      for (int64_t i = 0; i < m; ++i)
        left[l * m + i] = a[is_a_untransposed ? l * lda + i : i * lda + l];
    }
    for (int64_t j = 0; j < n; ++j) {
      float* column = c + j * ldc;
      for (int64_t i = 0; i < m; ++i) column[i] = beta_value == 0 ? 0 : beta_value * column[i];
      for (int64_t l = 0; l < k; ++l) {
        const float right = alpha_value * b[is_b_untransposed ? j * ldb + l : l * ldb + j];
        for (int64_t i = 0; i < m; ++i) column[i] += left[l * m + i] * right;
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
