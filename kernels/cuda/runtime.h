// The GPU and its memory, declared without CUDA's headers. kernels/device_runtime.h documents the
// functions that it shares with this file.
//
// All kernels and copies run on one compute stream, in call order. All functions are thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/device_runtime.h"

namespace patchcraft::kernels::cuda {

// Returns the name of the first visible GPU. Throws DeviceError if this build cannot use it.
std::string get_gpu_name();

// Returns uninitialized memory. A released buffer is cached for the next request of the same size,
// so only the first training steps call cudaMalloc. A buffer may be released while pending kernels
// still use it, because the kernels of its next owner run later on the same stream.
std::shared_ptr<std::byte> allocate(size_t byte_count);

template <typename T>
using DeviceArray = std::shared_ptr<T>;

template <typename T>
DeviceArray<T> allocate_array(int64_t count) {
  return std::reinterpret_pointer_cast<T>(allocate(count * sizeof(T)));
}

// For testing kernels: if enabled, allocate() fills each buffer with NaN.
void set_buffer_poisoning(bool enabled);

void copy(void* destination, const void* source, size_t byte_count);
void synchronize();

}  // namespace patchcraft::kernels::cuda
