// Kernels that apply a scalar formula from kernels/formulas.h to each element.
#include <cuda_bf16.h>

#include <variant>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

// The launch_* functions are separate because nvcc rejects a device lambda inside a generic lambda.

template <typename Formula>
void launch_unary(Formula formula, int64_t count, const float* input, float* output) {
  for_each(count, [=] __device__(int64_t i) { output[i] = formula(input[i]); });
}

template <typename Formula>
void launch_unary_gradient(Formula formula, int64_t count, const float* saved,
                           const float* grad_output, float* grad_input) {
  for_each(count, [=] __device__(int64_t i) {
    grad_input[i] = formula.gradient(saved[i], grad_output[i]);
  });
}

template <typename Formula>
void launch_binary(Formula formula, int64_t count, const float* left, const float* right,
                   float* output) {
  for_each(count, [=] __device__(int64_t i) { output[i] = formula(left[i], right[i]); });
}

void unary(const UnaryFormula& formula, int64_t count, const float* input, float* output) {
  std::visit([&](auto f) { launch_unary(f, count, input, output); }, formula);
}

void unary_gradient(const UnaryFormula& formula, int64_t count, const float* saved,
                    const float* grad_output, float* grad_input) {
  std::visit([&](auto f) { launch_unary_gradient(f, count, saved, grad_output, grad_input); },
             formula);
}

void binary(const BinaryFormula& formula, int64_t count, const float* left, const float* right,
            float* output) {
  std::visit([&](auto f) { launch_binary(f, count, left, right, output); }, formula);
}

void dropout(DropoutMask mask, int64_t count, const float* input, float* output) {
  for_each(count, [=] __device__(int64_t i) { output[i] = mask.apply(i, input[i]); });
}

void normalize_u8(int64_t count, const uint8_t* bytes, float* output) {
  for_each(count, [=] __device__(int64_t i) { output[i] = normalize_byte<float>(bytes[i]); });
}

}  // namespace

void fill(int64_t count, float value, float* output) {
  for_each(count, [=] __device__(int64_t i) { output[i] = value; });
}

void convert_to_bf16(int64_t count, const float* input, BFloat16* output) {
  for_each(count, [=] __device__(int64_t i) {
    output[i].bits = __bfloat16_as_ushort(__float2bfloat16(input[i]));
  });
}

void convert_to_f32(int64_t count, const BFloat16* input, float* output) {
  for_each(count, [=] __device__(int64_t i) {
    output[i] = __uint_as_float(unsigned{input[i].bits} << 16);
  });
}

void register_pointwise_kernels(KernelTable& table) {
  table.unary.function = unary;
  table.unary_gradient.function = unary_gradient;
  table.binary.function = binary;
  table.dropout.function = dropout;
  table.normalize_u8.function = normalize_u8;
}

}  // namespace patchcraft::kernels::cuda
