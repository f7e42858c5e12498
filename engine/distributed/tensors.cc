#include "engine/distributed/tensors.h"

#include <algorithm>
#include <functional>

#include "engine/distributed/process_group.h"

namespace patchcraft::distributed {
namespace {

// Calls `transform` on all the values as one array in host memory. The array is assembled on the
// tensors' device, so a GPU needs one download and one upload, and MPI sees only host memory.
void transform_flattened(NamedTensors& tensors,
                         const std::function<void(std::span<float>)>& transform) {
  std::erase_if(tensors, [](const auto& entry) { return entry.second.dtype() != DType::f32; });
  if (get_world_size() == 1 || tensors.empty()) return;
  const Device device = tensors.begin()->second.device();
  const auto copy_bytes = get_device_runtime(device).copy;
  int64_t size = 0;
  for (const auto& [name, tensor] : tensors) size += tensor.size();

  Tensor flattened = Tensor::uninitialized({size}, DType::f32, device);
  for (auto* destination = flattened.mutable_data<float>(device); auto& [name, tensor] : tensors) {
    copy_bytes(destination, tensor.data(device), tensor.size() * sizeof(float));
    destination += tensor.size();
  }
  flattened = flattened.to(Device::cpu);
  transform(flattened.mutable_values<float>());
  flattened = flattened.to(device);
  for (const auto* source = flattened.data<float>(device); auto& [name, tensor] : tensors) {
    copy_bytes(tensor.mutable_data(device), source, tensor.size() * sizeof(float));
    source += tensor.size();
  }
}

}  // namespace

void all_reduce_weighted_mean(NamedTensors tensors, float local_weight) {
  transform_flattened(tensors, [&](std::span<float> flattened) {
    for (float& value : flattened) value *= local_weight;
    transport::all_reduce_sum(flattened);
  });
}

void broadcast_tensors(NamedTensors tensors) {
  transform_flattened(tensors, [](std::span<float> flattened) {
    std::ranges::copy(broadcast(std::vector(flattened.begin(), flattened.end())),
                      flattened.begin());
  });
}

Tensor gather_concatenated(const Tensor& local_tensor) {
  std::vector<std::byte> bytes;
  for (const std::vector<std::byte>& part : gather(
           std::vector(local_tensor.bytes().begin(), local_tensor.bytes().end()), Receivers::root))
    bytes.insert(bytes.end(), part.begin(), part.end());
  Shape shape = local_tensor.shape();
  shape[0] = shape[0] * std::ssize(bytes) / std::ssize(local_tensor.bytes());
  return Tensor::from_bytes(shape, local_tensor.dtype(), bytes);
}

}  // namespace patchcraft::distributed
