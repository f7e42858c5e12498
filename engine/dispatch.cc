#include "engine/dispatch.h"

#include <format>
#include <stdexcept>

namespace patchcraft {

const KernelTable& get_kernel_table(Device device, DType dtype) {
  static const KernelTable kEmptyTable;
  const kernels::DeviceRuntime& runtime = get_device_runtime(device);
  if (dtype == DType::f32) return *runtime.f32_kernels;
  return dtype == DType::f64 && runtime.f64_kernels != nullptr ? *runtime.f64_kernels : kEmptyTable;
}

void throw_not_implemented(std::string_view kernel_name, Device device, DType dtype) {
  throw std::invalid_argument(std::format("kernel {} is not implemented on {} for {}", kernel_name,
                                          to_string(device), get_dtype_name(dtype)));
}

}  // namespace patchcraft
