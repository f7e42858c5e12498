// Linked instead of the .cu files in a build without CUDA.
#include "kernels/device_runtime.h"

namespace patchcraft::kernels::cuda {

const DeviceRuntime& get_runtime() {
  throw DeviceError(
      "this build has no CUDA back end. Build it with make CUDA=1, or use --device cpu");
}

}  // namespace patchcraft::kernels::cuda
