// The general CPU kernels: every entry of KernelTable, for any shape, in float and double. Read
// these first. They are the reference against which the SIMD and CUDA kernels are tested.
#pragma once

#include "kernels/kernel_table.h"
#include "kernels/threads.h"

namespace patchcraft::kernels::eigen {

// register_NAME_kernels is defined in NAME.cc, for T = float and T = double.
template <typename T>
void register_pointwise_kernels(KernelTable& table);
template <typename T>
void register_matrix_kernels(KernelTable& table);
template <typename T>
void register_reduction_kernels(KernelTable& table);
template <typename T>
void register_conv_kernels(KernelTable& table);
template <typename T>
void register_pool_kernels(KernelTable& table);
template <typename T>
void register_optimizer_kernels(KernelTable& table);

template <typename T>
KernelTable make_kernel_table() {
  KernelTable table;
  register_pointwise_kernels<T>(table);
  register_matrix_kernels<T>(table);
  register_reduction_kernels<T>(table);
  register_conv_kernels<T>(table);
  register_pool_kernels<T>(table);
  register_optimizer_kernels<T>(table);
  return table;
}

}  // namespace patchcraft::kernels::eigen
