// Assigns one of a machine's GPUs to each of several processes.
#pragma once

#include <optional>
#include <string>

namespace patchcraft::kernels {

// Returns the entry of the comma-separated list `visible_devices` at `local_rank` modulo its
// length, so a list of one device selects that device. Without a list, returns `local_rank`.
std::string select_local_device(int local_rank, const std::optional<std::string>& visible_devices);

// Reduces CUDA_VISIBLE_DEVICES to that entry, because the CUDA back end uses the first visible
// device. It has no effect once the CUDA runtime is initialized.
void bind_local_device(int local_rank);

}  // namespace patchcraft::kernels
