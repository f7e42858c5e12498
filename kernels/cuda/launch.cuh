// Shared by the CUDA sources: error checks, kernel launches, and the two patterns that the general
// kernels are built from, for_each() and sum_columns().
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/shapes.h"

// A block's dynamic shared memory. wmma requires an alignment of at least 32 bytes.
extern __shared__ __align__(128) unsigned char shared_memory[];

namespace patchcraft::kernels::cuda {

constexpr int kWarpSize = 32;

// Unless `status` is cudaSuccess, throws a DeviceError that names `action` and suggests a fix.
void check_status(cudaError_t status, const char* action);

cudaStream_t get_compute_stream();
const cudaDeviceProp& get_gpu_properties();

// Returns the number of blocks of `kernel` that the GPU runs concurrently. Also raises the kernel's
// shared memory limit above the default of 48 KB.
int64_t count_resident_blocks(const void* kernel, int thread_count, size_t shared_bytes);

// Adds to the counter that DeviceRuntime::get_memory_traffic returns.
void add_memory_traffic(int64_t bytes);

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid_size, dim3 block_size, size_t shared_bytes,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = grid_size;
  config.blockDim = block_size;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = get_compute_stream();
  check_status(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// Returns the number of blocks for `count` items, limited to what the GPU runs concurrently. The
// kernel must use a grid-stride loop.
inline unsigned compute_grid_size(int64_t count, int64_t items_per_block, int thread_count) {
  const cudaDeviceProp& properties = get_gpu_properties();
  const int64_t max_block_count = int64_t{properties.multiProcessorCount} *
                                  properties.maxThreadsPerMultiProcessor / thread_count;
  return std::clamp<int64_t>(divide_rounding_up(count, items_per_block), 1, max_block_count);
}

// The start and the increment of a grid-stride loop.
__device__ inline int64_t get_global_thread_index() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline int64_t get_grid_stride() {
  return int64_t{gridDim.x} * blockDim.x;
}

template <typename Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  for (int64_t i = get_global_thread_index(); i < count; i += get_grid_stride()) body(i);
}

// Calls body(i) on the GPU for each i in [0, count).
template <typename Body>
void for_each(int64_t count, const Body& body) {
  constexpr int kThreadsPerBlock = 256;
  launch(for_each_kernel<Body>, compute_grid_size(count, kThreadsPerBlock, kThreadsPerBlock),
         kThreadsPerBlock, 0, count, body);
}

// A block sums 32 columns at a time, and its warps partition the rows.
template <typename Sum, typename Term, typename Finish>
__global__ void __launch_bounds__(1024, 1)
    sum_columns_kernel(int64_t row_count, int64_t column_count, Term term, Finish finish) {
  Sum* warp_sums = reinterpret_cast<Sum*>(shared_memory);  // [warps, 32]
  for (int64_t first_column = int64_t{blockIdx.x} * kWarpSize; first_column < column_count;
       first_column += get_grid_stride()) {
    const int64_t column = first_column + threadIdx.x;
    Sum sum = {};
    if (column < column_count) {
#pragma unroll 4
      for (int64_t row = threadIdx.y; row < row_count; row += blockDim.y) sum += term(row, column);
    }
    warp_sums[threadIdx.y * kWarpSize + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && column < column_count) {
      for (unsigned warp = 1; warp < blockDim.y; ++warp)
        sum += warp_sums[warp * kWarpSize + threadIdx.x];
      finish(column, sum);
    }
    __syncthreads();
  }
}

// Calls finish(column, the sum of term(row, column) over the rows) for each column. The summation
// order depends only on `row_count`, so results are deterministic, unlike with atomic additions.
template <typename Sum, typename Term, typename Finish>
void sum_columns(int64_t row_count, int64_t column_count, const Term& term, const Finish& finish) {
  const int warp_count = std::clamp<int64_t>(row_count / 8, 1, 32);
  launch(sum_columns_kernel<Sum, Term, Finish>,
         compute_grid_size(column_count, kWarpSize, warp_count * kWarpSize),
         dim3(kWarpSize, warp_count), sizeof(Sum) * warp_count * kWarpSize, row_count, column_count,
         term, finish);
}

// The coordinates of element `index` in a batch of images.
struct ElementCoordinates {
  __device__ ElementCoordinates(const ImageShape& shape, int64_t index)
      : image(index / (shape.height * shape.row_size())),
        y(index / shape.row_size() % shape.height),
        x(index / shape.channels % shape.width),
        channel(index % shape.channels) {}

  int64_t image;
  int64_t y;
  int64_t x;
  int64_t channel;
};

}  // namespace patchcraft::kernels::cuda
