#include "kernels/visible_devices.h"

#include <cstdlib>
#include <vector>

#include "base/text.h"

namespace patchcraft::kernels {

std::string select_local_device(int local_rank, const std::optional<std::string>& visible_devices) {
  if (!visible_devices) return std::to_string(local_rank);
  const std::vector<std::string> devices = split_and_trim(*visible_devices, ',');
  return devices[local_rank % devices.size()];
}

void bind_local_device(int local_rank) {
  constexpr const char* kVariableName = "CUDA_VISIBLE_DEVICES";
  std::optional<std::string> visible_devices;
  if (const char* list = std::getenv(kVariableName)) visible_devices = list;
  setenv(kVariableName, select_local_device(local_rank, visible_devices).c_str(), /*replace=*/1);
}

}  // namespace patchcraft::kernels
