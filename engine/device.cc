#include "engine/device.h"

#include <algorithm>
#include <stdexcept>

#include "engine/memory_pool.h"
#include "kernels/eigen/kernels.h"
#include "kernels/fused.h"

namespace patchcraft {
namespace {

using kernels::DeviceRuntime;
using kernels::KernelTable;

const DeviceRuntime& get_cpu_runtime() {
  static const KernelTable kF32Kernels = [] {
    KernelTable table = kernels::eigen::make_kernel_table<float>();
    table.fused_f32 = &kernels::simd::get_fused_kernels();
    return table;
  }();
  static const KernelTable kF64Kernels = kernels::eigen::make_kernel_table<double>();
  static const DeviceRuntime kRuntime{
      .f32_kernels = &kF32Kernels,
      .f64_kernels = &kF64Kernels,
      .get_name = [] { return to_string(Device::cpu); },
      .allocate = [](size_t byte_count) { return MemoryPool::get_instance().acquire(byte_count); },
      .copy =
          [](void* destination, const void* source, size_t byte_count) {
            std::copy_n(static_cast<const std::byte*>(source), byte_count,
                        static_cast<std::byte*>(destination));
          },
      .synchronize = [] {}};
  return kRuntime;
}

}  // namespace

std::string to_string(Device device) {
  return device == Device::cpu ? "cpu" : "cuda";
}

const DeviceRuntime& get_device_runtime(Device device) {
  return device == Device::cpu ? get_cpu_runtime() : kernels::cuda::get_runtime();
}

void check_backend(const Backend& backend) {
  if (backend.precision == Precision::bf16 && backend.device == Device::cpu)
    throw std::runtime_error("the CPU computes in f32; --precision bf16 is for --device cuda");
  if (backend.precision == Precision::bf16 && backend.kernels == Kernels::reference)
    throw std::runtime_error("the reference kernels compute in f32; omit --precision bf16");
  const DeviceRuntime& runtime = get_device_runtime(backend.device);
  runtime.get_name();  // Throws if the device is unusable.
  if (backend.precision == Precision::bf16) runtime.check_bf16_support();
}

}  // namespace patchcraft
