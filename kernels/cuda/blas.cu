#include "kernels/cuda/blas.cuh"

#include <cublas_v2.h>

#include <limits>
#include <mutex>
#include <string>

#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

void check_blas_status(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    check_status(cudaErrorMemoryAllocation, "running cuBLAS");
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(std::string("cuBLAS failed: ") + cublasGetStatusString(status) +
                    ". Check that the GPU has free memory, or use --device cpu");
}

cublasHandle_t create_blas_handle() {
  cublasHandle_t handle = nullptr;  // The default math mode uses neither TF32 nor atomics.
  check_blas_status(cublasCreate(&handle));
  check_blas_status(cublasSetStream(handle, get_compute_stream()));
  return handle;
}

cublasOperation_t get_blas_operation(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

// cuBLAS is column-major, so it views each matrix as its transpose and computes b^T a^T.
void multiply_matrices(const Matrix& a, const Matrix& b, float* product, float beta, float alpha) {
  if (std::max({a.row_count, a.column_count, b.row_count, b.column_count}) >
      std::numeric_limits<int>::max())
    throw DeviceError("a matrix dimension exceeds the cuBLAS limit of 2^31 - 1. Use --device cpu");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  static cublasHandle_t handle = create_blas_handle();
  check_blas_status(cublasSgemm(handle, get_blas_operation(b), get_blas_operation(a), b.width(),
                                a.height(), a.width(), &alpha, b.values, b.column_count, a.values,
                                a.column_count, &beta, product, b.width()));
}

}  // namespace patchcraft::kernels::cuda
