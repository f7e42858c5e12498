// The kernels of one device for one element type. A kernel is arithmetic on pointers and shapes: it
// validates nothing and knows nothing of tensors or autograd. kernels/eigen/ and kernels/cuda/ each
// fill in a table, and an op calls an entry through dispatch_kernel() in engine/dispatch.h.
//
// `grad_X` is the gradient of the loss with respect to X, and has the shape of X.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "kernels/formulas.h"
#include "kernels/optimizer_steps.h"
#include "kernels/shapes.h"

namespace patchcraft::kernels {

class FusedKernels;

// Untyped pointers to device memory. They convert implicitly, so a table entry can hold the float
// or the double instantiation of a kernel. Elements have the table's type unless stated otherwise.
struct Input {
  const void* address;

  template <typename T>
  operator const T*() const {
    return static_cast<const T*>(address);
  }
};

struct Output {
  void* address;

  template <typename T>
  operator T*() const {
    return static_cast<T*>(address);
  }
};

template <typename Signature>
struct Kernel {
  const char* name;
  std::function<Signature> function = nullptr;  // Null if the device does not implement it.
};

struct KernelTable {
  // ---- Pointwise

  Kernel<void(const UnaryFormula&, int64_t count, Input input, Output output)> unary{"unary"};
  // `saved` is the output if the formula sets kSavesOutput, and the input otherwise.
  Kernel<void(const UnaryFormula&, int64_t count, Input saved, Input grad_output,
              Output grad_input)>
      unary_gradient{"unary_gradient"};
  Kernel<void(const BinaryFormula&, int64_t count, Input left, Input right, Output output)> binary{
      "binary"};
  Kernel<void(DropoutMask, int64_t count, Input input, Output output)> dropout{"dropout"};
  Kernel<void(int64_t count, Input bytes, Output output)> normalize_u8{"normalize_u8"};

  // ---- Matrices and axes

  Kernel<void(const MatmulShape&, Input left, Input right, Output output)> matmul{"matmul"};
  // output[o, i, k] = input[o, k, i]
  Kernel<void(const AxisShape&, Input input, Output output)> transpose{"transpose"};
  Kernel<void(const BlockCopy&, Input source, Output destination)> copy_block{"copy_block"};
  // output[o, i] = (sum over k of input[o, k, i]) / divisor
  Kernel<void(const AxisShape&, double divisor, Input input, Output output)> sum{"sum"};
  // output[o, k, i] = input[o, i] / divisor, which is the gradient of `sum`.
  Kernel<void(const AxisShape&, double divisor, Input input, Output output)> broadcast{"broadcast"};

  // ---- Convolution

  // output[n, y, x, o] = bias[o] + sum over (c, i, j) of
  //     weight[o, c, i, j] * input[n, y * stride - padding + i, x * stride - padding + j, c]
  // `bias` may be null.
  Kernel<void(const ConvShape&, Input input, Input weight, Input bias, Output output)> conv2d{
      "conv2d"};
  Kernel<void(const ConvShape&, Input grad_output, Input weight, Output grad_input)>
      conv2d_input_gradient{"conv2d_input_gradient"};
  Kernel<void(const ConvShape&, Input input, Input grad_output, Output grad_weight)>
      conv2d_weight_gradient{"conv2d_weight_gradient"};
  Kernel<void(const FilterBankShape&, Input input, Input filters, Output output)> filter_bank{
      "filter_bank"};
  Kernel<void(const FilterBankShape&, Input grad_output, Input filters, Output grad_input)>
      filter_bank_gradient{"filter_bank_gradient"};

  // ---- Pooling

  Kernel<void(const PoolShape&, Input input, Output output)> average_pool{"average_pool"};
  Kernel<void(const PoolShape&, Input grad_output, Output grad_input)> average_pool_gradient{
      "average_pool_gradient"};
  Kernel<void(const PoolShape&, Input input, Output output)> max_pool{"max_pool"};
  Kernel<void(const PoolShape&, Input input, Input grad_output, Output grad_input)>
      max_pool_gradient{"max_pool_gradient"};

  // ---- BatchNorm. `norms` holds one ChannelNorm per channel, and `batch_count` one int64_t.

  Kernel<void(int64_t channels, double epsilon, Input gamma, Input beta, Input running_mean,
              Input running_variance, Output norms)>
      norms_from_running_statistics{"norms_from_running_statistics"};
  // Also updates the running statistics and increments `batch_count`.
  Kernel<void(const ImageShape&, double epsilon, double momentum, Input gamma, Input beta,
              Input input, Output running_mean, Output running_variance, Output batch_count,
              Output norms)>
      norms_from_batch{"norms_from_batch"};
  Kernel<void(const ImageShape&, Input norms, Input input, Output output)> batch_norm{"batch_norm"};
  Kernel<void(const ImageShape&, bool uses_batch_statistics, Input norms, Input input,
              Input grad_output, Output grad_gamma, Output grad_beta, Output grad_input)>
      batch_norm_gradient{"batch_norm_gradient"};

  // ---- Losses, averaged over the batch. `labels` are int64_t.

  Kernel<void(int64_t batch, Input logits, Input targets, Output loss)> binary_cross_entropy{
      "binary_cross_entropy"};
  Kernel<void(int64_t batch, Input logits, Input targets, Input grad_loss, Output grad_logits)>
      binary_cross_entropy_gradient{"binary_cross_entropy_gradient"};
  Kernel<void(int64_t batch, int64_t class_count, Input logits, Input labels, Output loss)>
      cross_entropy{"cross_entropy"};
  Kernel<void(int64_t batch, int64_t class_count, Input logits, Input labels, Input grad_loss,
              Output grad_logits)>
      cross_entropy_gradient{"cross_entropy_gradient"};

  // ---- Optimizers. One call takes all parameters, so that a GPU can batch its launches.

  Kernel<void(const SgdStep&, std::span<const ParameterUpdate>)> sgd{"sgd"};
  Kernel<void(const AdamStep&, std::span<const ParameterUpdate>)> adam{"adam"};
  Kernel<void(const MuonStep&, std::span<const ParameterUpdate>)> muon{"muon"};

  // ---- Fused blocks, by the precision of their activations. Null if the device has none.

  const FusedKernels* fused_f32 = nullptr;
  const FusedKernels* fused_bf16 = nullptr;
};

}  // namespace patchcraft::kernels
