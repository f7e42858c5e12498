// The CUDA emulator's settings and statistics, for tests, and its internal functions.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>
#include <set>
#include <string>

namespace cuda_emulator {

// The order in which warps, and the threads of a warp, run up to their next barrier.
enum class ThreadOrder { shuffled, ascending, descending };

struct Settings {
  ThreadOrder order = ThreadOrder::shuffled;

  // Queued work runs as late as possible. With this flag, uploads run as early as possible.
  bool eager_uploads = false;

  // Fault injection.
  std::string skipped_barrier = {};  // "file:line"
  bool shifted_loads = false;        // Loads each left operand one row too far.
  bool ignored_events = false;       // cudaStreamWaitEvent does nothing.

  // The emulated hardware.
  cudaError_t device_status = cudaSuccess;
  cudaError_t code_status = cudaSuccess;
  int capability = 86;       // The GPU's compute capability, 8.6.
  int code_capability = 80;  // The capability that the kernels were compiled for.
  size_t memory_limit = std::numeric_limits<size_t>::max();
};

struct Statistics {
  int64_t allocation_count = 0;
  int64_t synchronization_count = 0;  // Calls of cudaStreamSynchronize.
  int64_t launch_count = 0;
  size_t memory_in_use = 0;
  size_t max_shared_bytes = 0;     // Per thread block.
  std::set<std::string> barriers;  // "file:line" of each barrier reached.
};

// Change `settings` only while no work is queued.
extern Settings settings;
extern Statistics statistics;

// runtime.cc

// Makes the next cudaStreamSynchronize fail with this message.
void report_error(const std::string& error_message);
bool is_device_memory(const void* address, size_t size);
void enqueue(cudaStream_t stream, std::function<void()> work);

// threads.cc

inline constexpr size_t kMaxSharedMemoryBytes =
    size_t{99} * 1024;  // The minimum over the supported GPUs.

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread_body);
bool is_shared_memory(const void* address, size_t size);

// Records a call that all lanes of a warp must make with the same `arguments`. Returns the caller's
// lane index.
int record_collective_call(uintptr_t arguments);

}  // namespace cuda_emulator
