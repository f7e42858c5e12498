// The optimizer steps. kernels/optimizer_steps.h has their formulas.
#include <cmath>

#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

// Passed as a kernel argument, which avoids an upload. Arguments are limited to 4 KB in total.
struct UpdateTable {
  static constexpr size_t kCapacity = 80;
  ParameterUpdate updates[kCapacity];
};
static_assert(sizeof(UpdateTable) + sizeof(AdamStep) <= 4096);

// blockIdx.y selects the parameter.
template <typename Step>
__global__ void update_kernel(Step step, const __grid_constant__ UpdateTable table) {
  const ParameterUpdate& update = table.updates[blockIdx.y];
  for (int64_t i = get_global_thread_index(); i < update.size; i += get_grid_stride())
    step.template apply<float>(update, i);
}

// Makes one launch per UpdateTable::kCapacity parameters.
template <typename Step>
void update_elements(const Step& step, std::span<const ParameterUpdate> updates) {
  constexpr int kThreadsPerBlock = 256;
  for (size_t first = 0; first < updates.size(); first += UpdateTable::kCapacity) {
    const size_t count = std::min(UpdateTable::kCapacity, updates.size() - first);
    UpdateTable table = {};
    int64_t max_size = 0;
    for (size_t i = 0; i < count; ++i) {
      table.updates[i] = updates[first + i];
      max_size = std::max(max_size, table.updates[i].size);
    }
    const dim3 grid_size(compute_grid_size(max_size, kThreadsPerBlock, kThreadsPerBlock), count);
    launch(update_kernel<Step>, grid_size, kThreadsPerBlock, 0, step, table);
  }
}

// Updates `velocity`, and computes `x` with Frobenius norm 1.
void compute_muon_direction(int64_t size, float momentum, const float* gradient, float* velocity,
                            float* x) {
  constexpr int64_t kColumnCount = 256;
  const DeviceArray<double> scratch = allocate_array<double>(kColumnCount + 1);
  double* squares = scratch.get();  // The sum of squares of each column, and then their total.
  for_each(size, [=] __device__(int64_t i) {
    velocity[i] = momentum * velocity[i] + gradient[i];
    x[i] = gradient[i] + momentum * velocity[i];
  });
  sum_columns<double>(
      divide_rounding_up(size, kColumnCount), kColumnCount,
      [=] __device__(int64_t row, int64_t column) {
        const int64_t i = row * kColumnCount + column;
        return i < size ? double{x[i]} * x[i] : 0;
      },
      [=] __device__(int64_t column, double sum) { squares[column] = sum; });
  sum_columns<double>(
      kColumnCount, 1, [=] __device__(int64_t row, int64_t) { return squares[row]; },
      [=] __device__(int64_t, double sum) { squares[kColumnCount] = sum; });
  for_each(size, [=] __device__(int64_t i) {
    x[i] /= std::sqrt(squares[kColumnCount]) + MuonStep::kEpsilon;
  });
}

// factor = kA I + kB a + kC a^2
void compute_muon_factor(const Matrix& a, float* factor) {
  for_each(a.row_count * a.row_count, [=] __device__(int64_t i) {
    factor[i] = MuonStep::kB * a.values[i] + (i % (a.row_count + 1) == 0 ? MuonStep::kA : 0.0F);
  });
  multiply_matrices(a, a, factor, 1, MuonStep::kC);
}

// As in kernels/eigen/optimizer.cc, the Newton-Schulz iteration updates only a = x x^T. The product
// of its factors is applied to x once, at the end.
void apply_muon(const MuonStep& step, const ParameterUpdate& update) {
  const int64_t row_count = update.row_count;
  const DeviceArray<float> direction = allocate_array<float>(update.size);
  compute_muon_direction(update.size, step.settings.momentum,
                         static_cast<const float*>(update.gradient),
                         static_cast<float*>(update.slots[0]), direction.get());
  const Matrix x{direction.get(), row_count, update.size / row_count};

  const auto as_square = [&](const DeviceArray<float>& values) {
    return Matrix{values.get(), row_count, row_count};
  };
  const auto multiply = [&](const Matrix& left, const Matrix& right) {
    DeviceArray<float> product = allocate_array<float>(row_count * row_count);
    multiply_matrices(left, right, product.get());
    return product;
  };
  DeviceArray<float> a = multiply(x, x.transpose());
  DeviceArray<float> factors;
  for (int iteration = 1; iteration <= MuonStep::kIterationCount; ++iteration) {
    const DeviceArray<float> factor = allocate_array<float>(row_count * row_count);
    compute_muon_factor(as_square(a), factor.get());
    factors = iteration == 1 ? factor : multiply(as_square(factor), as_square(factors));
    if (iteration < MuonStep::kIterationCount)
      a = multiply(as_square(multiply(as_square(factor), as_square(a))), as_square(factor));
  }
  multiply_matrices(as_square(factors), x, static_cast<float*>(update.values),
                    step.get_decay_factor(), -step.get_step_size(x.row_count, x.column_count));
}

void muon(const MuonStep& step, std::span<const ParameterUpdate> updates) {
  for (const ParameterUpdate& update : updates) apply_muon(step, update);
}

}  // namespace

void register_optimizer_kernels(KernelTable& table) {
  table.sgd.function = update_elements<SgdStep>;
  table.adam.function = update_elements<AdamStep>;
  table.muon.function = muon;
}

}  // namespace patchcraft::kernels::cuda
