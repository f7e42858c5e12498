// The optimizer steps. kernels/optimizer_steps.h has their formulas.
#include <type_traits>

#include "kernels/eigen/kernels.h"
#include "kernels/eigen/views.h"

namespace patchcraft::kernels::eigen {
namespace {

template <typename T, typename Step>
void update_elements(const Step& step, std::span<const ParameterUpdate> updates) {
  for (const ParameterUpdate& update : updates) {
    for (int64_t i = 0; i < update.size; ++i) step.template apply<T>(update, i);
  }
}

void apply_muon(const MuonStep& step, const ParameterUpdate& update) {
  const int64_t row_count = update.row_count;
  const int64_t column_count = update.size / row_count;
  const auto momentum = static_cast<float>(step.settings.momentum);
  const auto gradient =
      as_matrix(static_cast<const float*>(update.gradient), row_count, column_count);
  auto velocity = as_matrix(static_cast<float*>(update.slots[0]), row_count, column_count);
  velocity = momentum * velocity + gradient;
  Matrix<float> x = gradient + momentum * velocity;
  x /= x.norm() + MuonStep::kEpsilon;

  // X usually has far more columns than rows. So the iteration updates only A = X X^T, and X is
  // multiplied once, by the product of all factors.
  const Matrix<float> identity = Matrix<float>::Identity(row_count, row_count);
  Matrix<float> a = x * x.transpose();
  Matrix<float> factors = identity;
  for (int iteration = 1; iteration <= MuonStep::kIterationCount; ++iteration) {
    const Matrix<float> factor = MuonStep::kA * identity + MuonStep::kB * a + MuonStep::kC * a * a;
    factors = factor * factors;
    if (iteration < MuonStep::kIterationCount) a = factor * a * factor;
  }
  auto weight = as_matrix(static_cast<float*>(update.values), row_count, column_count);
  weight =
      step.get_decay_factor() * weight - step.get_step_size(row_count, column_count) * factors * x;
}

void muon(const MuonStep& step, std::span<const ParameterUpdate> updates) {
  parallel_tasks(std::ssize(updates), [&](int64_t i) { apply_muon(step, updates[i]); });
}

}  // namespace

template <typename T>
void register_optimizer_kernels(KernelTable& table) {
  table.sgd.function = update_elements<T, SgdStep>;
  table.adam.function = update_elements<T, AdamStep>;
  if constexpr (std::is_same_v<T, float>) table.muon.function = muon;
}

template void register_optimizer_kernels<float>(KernelTable&);
template void register_optimizer_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
