// Kernels that apply a scalar formula from kernels/formulas.h to each element.
#include <variant>

#include "kernels/eigen/kernels.h"

namespace patchcraft::kernels::eigen {
namespace {

// std::visit selects the formula outside the loop, so that the compiler can vectorize the loop.

template <typename T>
void unary(const UnaryFormula& formula, int64_t count, const T* input, T* output) {
  std::visit([=](auto f) { parallel_for(count, [=](int64_t i) { output[i] = f(input[i]); }); },
             formula);
}

template <typename T>
void unary_gradient(const UnaryFormula& formula, int64_t count, const T* saved,
                    const T* grad_output, T* grad_input) {
  std::visit(
      [=](auto f) {
        parallel_for(count,
                     [=](int64_t i) { grad_input[i] = f.gradient(saved[i], grad_output[i]); });
      },
      formula);
}

template <typename T>
void binary(const BinaryFormula& formula, int64_t count, const T* left, const T* right, T* output) {
  std::visit(
      [=](auto f) { parallel_for(count, [=](int64_t i) { output[i] = f(left[i], right[i]); }); },
      formula);
}

template <typename T>
void dropout(DropoutMask mask, int64_t count, const T* input, T* output) {
  parallel_for(count, [=](int64_t i) { output[i] = mask.apply(i, input[i]); });
}

template <typename T>
void normalize_u8(int64_t count, const uint8_t* bytes, T* output) {
  parallel_for(count, [=](int64_t i) { output[i] = normalize_byte<T>(bytes[i]); });
}

}  // namespace

template <typename T>
void register_pointwise_kernels(KernelTable& table) {
  table.unary.function = unary<T>;
  table.unary_gradient.function = unary_gradient<T>;
  table.binary.function = binary<T>;
  table.dropout.function = dropout<T>;
  table.normalize_u8.function = normalize_u8<T>;
}

template void register_pointwise_kernels<float>(KernelTable&);
template void register_pointwise_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
