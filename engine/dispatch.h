// Calls a kernel on tensors, so that an op is written once for all devices and dtypes.
#pragma once

#include <string_view>

#include "engine/tensor.h"
#include "kernels/kernel_table.h"

namespace patchcraft {

using kernels::KernelTable;

// Returns an empty table for a dtype in which the device does not compute.
const KernelTable& get_kernel_table(Device device, DType dtype = DType::f32);

[[noreturn]] void throw_not_implemented(std::string_view kernel_name, Device device, DType dtype);

// Returns the function of a table entry. Throws if the device has none for `dtype`.
template <typename Signature>
const std::function<Signature>& get_kernel(kernels::Kernel<Signature> KernelTable::* entry,
                                           Device device, DType dtype) {
  const kernels::Kernel<Signature>& kernel = get_kernel_table(device, dtype).*entry;
  if (!kernel.function) throw_not_implemented(kernel.name, device, dtype);
  return kernel.function;
}

namespace internal {

// Converts to the kind of pointer that the kernel declares, and checks the tensor's device.
struct TensorArgument {
  const Tensor& tensor;
  Device device;

  operator kernels::Input() const { return {tensor.defined() ? tensor.data(device) : nullptr}; }
  operator kernels::Output() const { return {Tensor(tensor).mutable_data(device)}; }
};

template <typename Argument>
decltype(auto) to_kernel_argument(const Argument& argument, [[maybe_unused]] Device device) {
  if constexpr (std::is_same_v<Argument, Tensor>) {
    return TensorArgument{argument, device};
  } else {
    return argument;
  }
}

}  // namespace internal

// Calls entry(arguments..., output) on the device of `output`, and returns `output`. Tensors become
// pointers, and undefined inputs become null. The caller must have validated shapes and dtypes:
//
//     Tensor y = dispatch_kernel(&KernelTable::dropout, allocate_like(x), mask, x.size(), x);
template <typename Signature, typename... Arguments>
Tensor dispatch_kernel(kernels::Kernel<Signature> KernelTable::* entry, Tensor output,
                       const Arguments&... arguments) {
  const Device device = output.device();
  get_kernel(entry, device, output.dtype())(internal::to_kernel_argument(arguments, device)...,
                                            internal::to_kernel_argument(output, device));
  return output;
}

}  // namespace patchcraft
