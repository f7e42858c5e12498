// Emulates memory, streams and launches. Queued work runs only at a synchronization, so code that
// reads a result or reuses a buffer too early gets wrong values.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "tests/cuda/emulator/emulator.h"

struct Stream {
  std::deque<std::function<void()>> work;
  int64_t queued_count = 0;
  int64_t completed_count = 0;

  void run_until(int64_t count) {
    for (; completed_count < count; ++completed_count, work.pop_front()) work.front()();
  }
};

struct Event {
  Stream* stream = nullptr;  // Null before cudaEventRecord; waiting is then a no-op.
  int64_t position = 0;

  void await() const {
    if (stream != nullptr) stream->run_until(position);
  }
};

namespace cuda_emulator {

Settings settings;
Statistics statistics;

namespace {

constexpr std::align_val_t kAlignment{256};

using Ranges = std::map<const std::byte*, size_t>;

struct State {
  std::recursive_mutex mutex;
  Ranges device_memory;
  Ranges pinned_memory;
  std::deque<Stream> streams;
  std::deque<Event> events;
  std::map<const void*, size_t> shared_limits;
  std::string error_message;
  bool failed = false;
};

State& state = *new State;

bool contains_range(const Ranges& ranges, const void* address, size_t size) {
  const auto* first = static_cast<const std::byte*>(address);
  auto range = ranges.upper_bound(first);
  if (range == ranges.begin()) return false;
  --range;
  return first + size <= range->first + range->second;
}

void* allocate_range(Ranges& ranges, size_t size) {
  ++statistics.allocation_count;
  void* address = std::memset(operator new(size, kAlignment), 0xff, size);
  ranges[static_cast<std::byte*>(address)] = size;
  return address;
}

size_t get_shared_memory_limit(const void* kernel) {
  return state.shared_limits.try_emplace(kernel, 48 * 1024).first->second;
}

}  // namespace

void report_error(const std::string& error_message) {
  if (!std::exchange(state.failed, true)) state.error_message = error_message;
}

bool is_device_memory(const void* address, size_t size) {
  const std::lock_guard lock(state.mutex);
  return contains_range(state.device_memory, address, size);
}

void enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::lock_guard lock(state.mutex);
  stream->work.push_back(std::move(work));
  ++stream->queued_count;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread_body) {
  const std::lock_guard lock(state.mutex);
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (threads < 1 || threads > 1024 || block.z > 64 || grid.x < 1 || grid.x > 0x7fffffff ||
      grid.y < 1 || grid.y > 0xffff || grid.z < 1 || grid.z > 0xffff) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.dynamicSmemBytes > get_shared_memory_limit(kernel)) return cudaErrorInvalidValue;
  ++statistics.launch_count;
  statistics.max_shared_bytes = std::max(statistics.max_shared_bytes, config.dynamicSmemBytes);
  enqueue(config.stream, [config, body = std::move(thread_body)] { run_grid(config, body); });
  return cudaSuccess;
}

}  // namespace cuda_emulator

using cuda_emulator::settings;
using cuda_emulator::state;
using cuda_emulator::statistics;

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorLaunchFailure) return state.error_message.c_str();
  return status == cudaErrorMemoryAllocation ? "out of memory" : "rejected by the CUDA emulator";
}

cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

// The device is small, so that tiny images need several grid-stride iterations and im2col groups.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "the CUDA emulator",
                 .totalGlobalMem = size_t{64} << 20,
                 .major = settings.capability / 10,
                 .minor = settings.capability % 10,
                 .multiProcessorCount = 3,
                 .maxThreadsPerMultiProcessor = 1024,
                 .sharedMemPerBlockOptin = cuda_emulator::kMaxSharedMemoryBytes,
                 .sharedMemPerMultiprocessor = cuda_emulator::kMaxSharedMemoryBytes + 1024,
                 .reservedSharedMemPerBlock = 1024};
  return settings.device_status;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (* /*kernel*/)()) {
  attributes->ptxVersion = settings.code_capability;
  return settings.code_status;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  const std::lock_guard lock(state.mutex);
  if (std::cmp_greater(value, cuda_emulator::kMaxSharedMemoryBytes)) return cudaErrorInvalidValue;
  state.shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int /*threads*/, size_t shared_bytes) {
  const std::lock_guard lock(state.mutex);
  *blocks = shared_bytes <= cuda_emulator::get_shared_memory_limit(kernel) ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t size) {
  const std::lock_guard lock(state.mutex);
  if (statistics.memory_in_use + size > settings.memory_limit) return cudaErrorMemoryAllocation;
  statistics.memory_in_use += size;
  *address = cuda_emulator::allocate_range(state.device_memory, size);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, size_t size) {
  const std::lock_guard lock(state.mutex);
  *address = cuda_emulator::allocate_range(state.pinned_memory, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const std::lock_guard lock(state.mutex);
  const auto range = state.device_memory.extract(static_cast<std::byte*>(address));
  if (range.empty()) return cudaErrorInvalidValue;
  statistics.memory_in_use -= range.mapped();
  operator delete(address, cuda_emulator::kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int byte, size_t size, cudaStream_t stream) {
  if (!cuda_emulator::is_device_memory(address, size)) return cudaErrorInvalidValue;
  cuda_emulator::enqueue(stream, [=] { std::memset(address, byte, size); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  const bool upload = kind == cudaMemcpyHostToDevice;
  // A real upload from pageable memory is valid too, but cannot overlap with computation.
  if (!cuda_emulator::contains_range(upload ? state.pinned_memory : state.device_memory, from,
                                     size) ||
      cuda_emulator::is_device_memory(to, size) != (kind != cudaMemcpyDeviceToHost)) {
    return cudaErrorInvalidValue;
  }
  cuda_emulator::enqueue(stream, [=] { std::memcpy(to, from, size); });
  if (upload && settings.eager_uploads) stream->run_until(stream->queued_count);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  *stream = &state.streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  ++statistics.synchronization_count;
  stream->run_until(stream->queued_count);
  return std::exchange(state.failed, false) ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  if (!settings.ignored_events)
    cuda_emulator::enqueue(stream, [snapshot = *event] { snapshot.await(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  *event = &state.events.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  *event = {stream, stream->queued_count};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(state.mutex);
  event->await();
  return cudaSuccess;
}
