// Device selection, error messages, memory and transfers.
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/fused.h"

namespace patchcraft::kernels::cuda {
namespace {

const char* get_error_advice(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorSystemDriverMismatch:
      return "The NVIDIA driver is missing, or does not match this build's CUDA toolkit. Install "
             "or update it, or use --device cpu";
    case cudaErrorNoDevice:
      return "No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return "This build has no code for this GPU. Build it again with make CUDA_ARCH=native";
    case cudaErrorMemoryAllocation:
      return "Use a smaller --batch or --precision bf16, or stop other programs on the GPU";
    default:
      return "Use --device cpu, and please report this";
  }
}

// This kernel's attributes show whether this build has code for the GPU, and for which
// architecture.
__global__ void probe_kernel() {}

[[noreturn]] void throw_capability_error(const cudaDeviceProp& properties,
                                         const char* requirement) {
  throw DeviceError(std::string(properties.name) + " has compute capability " +
                    std::to_string(properties.major) + "." + std::to_string(properties.minor) +
                    ", and " + requirement);
}

cudaDeviceProp query_supported_gpu() {
  cudaDeviceProp properties = {};
  check_status(cudaGetDeviceProperties(&properties, 0), "looking for a GPU");
  if (std::pair(properties.major, properties.minor) < std::pair(7, 5))
    throw_capability_error(properties, "the CUDA back end needs 7.5 or more. Use --device cpu");
  cudaFuncAttributes attributes = {};
  check_status(cudaFuncGetAttributes(&attributes, probe_kernel), "loading the kernels");
  return properties;
}

cudaStream_t create_stream() {
  cudaStream_t stream = nullptr;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

cudaEvent_t create_event() {
  cudaEvent_t event = nullptr;
  check_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return event;
}

// cudaMalloc and cudaFree can synchronize the device, so buffers are cached until memory runs out.
class BufferPool {
 public:
  void* acquire_buffer(size_t byte_count) {
    const std::lock_guard lock(mutex_);
    std::vector<void*>& idle_buffers = idle_by_size_[byte_count];
    void* buffer = nullptr;
    if (!idle_buffers.empty()) {
      buffer = idle_buffers.back();
      idle_buffers.pop_back();
    } else if (cudaMalloc(&buffer, byte_count) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());  // Clears the error, or cuBLAS would report it.
      free_idle_buffers();
      check_status(
          cudaMalloc(&buffer, byte_count),
          ("allocating " + std::to_string(divide_rounding_up(byte_count, 1'000'000)) + " MB")
              .c_str());
    }
    return buffer;
  }

  void release_buffer(void* buffer, size_t byte_count) {
    const std::lock_guard lock(mutex_);
    idle_by_size_[byte_count].push_back(buffer);
  }

 private:
  void free_idle_buffers() {
    synchronize();
    for (auto& [byte_count, idle_buffers] : idle_by_size_) {
      for (; !idle_buffers.empty(); idle_buffers.pop_back())
        check_status(cudaFree(idle_buffers.back()), "freeing memory");
    }
  }

  std::mutex mutex_;
  std::map<size_t, std::vector<void*>> idle_by_size_;
};

// Uploads in chunks through a circular buffer of slots:
//
//     source  ------>  pinned buffer  ------------->  staging buffer  -------------->  destination
//             memcpy                  upload stream                   compute stream
//
// Only transfers from pinned memory overlap with kernels. These transfers cannot write to the
// destination directly, because pending kernels of that buffer's previous owner may still use it.
class Uploader {
 public:
  void upload_bytes(std::byte* destination, const std::byte* source, size_t byte_count) {
    const std::lock_guard lock(mutex_);
    for (size_t offset = 0; offset < byte_count; offset += kSlotBytes)
      upload_chunk(destination + offset, source + offset,
                   std::min(kSlotBytes, byte_count - offset));
  }

 private:
  static constexpr size_t kSlotBytes = size_t{2} << 20;
  static constexpr const char* kAction = "uploading to the GPU";

  struct Slot {
    Slot() {
      check_status(cudaMallocHost(&pinned, kSlotBytes), "allocating pinned memory");
      check_status(cudaMalloc(&staging, kSlotBytes), "allocating a staging buffer");
    }

    void* pinned = nullptr;
    void* staging = nullptr;
    cudaEvent_t staged = create_event();
    cudaEvent_t delivered = create_event();
  };

  void upload_chunk(void* destination, const void* source, size_t byte_count) {
    const Slot& slot = slots_[next_slot_index_++ % slots_.size()];
    check_status(cudaEventSynchronize(slot.staged), kAction);  // Blocks if all slots are busy.
    std::memcpy(slot.pinned, source, byte_count);
    check_status(cudaStreamWaitEvent(stream_, slot.delivered, 0), kAction);
    check_status(
        cudaMemcpyAsync(slot.staging, slot.pinned, byte_count, cudaMemcpyHostToDevice, stream_),
        kAction);
    check_status(cudaEventRecord(slot.staged, stream_), kAction);
    check_status(cudaStreamWaitEvent(get_compute_stream(), slot.staged, 0), kAction);
    copy(destination, slot.staging, byte_count);
    check_status(cudaEventRecord(slot.delivered, get_compute_stream()), kAction);
  }

  std::mutex mutex_;
  cudaStream_t stream_ = create_stream();
  std::array<Slot, 16> slots_;
  size_t next_slot_index_ = 0;
};

struct GpuState {
  cudaDeviceProp properties = query_supported_gpu();
  cudaStream_t stream = create_stream();
  BufferPool buffer_pool;
  Uploader uploader;
  std::atomic<bool> is_poisoning_enabled = false;
  std::atomic<int64_t> traffic_bytes = 0;
};

GpuState& get_gpu_state() {
  static auto* const kState = new GpuState;  // Never destroyed: static tensors may outlive it.
  return *kState;
}

void check_bf16_support() {
  const cudaDeviceProp properties = query_supported_gpu();
  if (properties.major < 8)
    throw_capability_error(properties, "bf16 needs 8.0 or more. Use --precision f32");
  cudaFuncAttributes attributes = {};
  check_status(cudaFuncGetAttributes(&attributes, probe_kernel), "loading the kernels");
  if (attributes.ptxVersion < 80)
    check_status(cudaErrorNoKernelImageForDevice, "loading the bf16 kernels");
}

void upload(void* destination, const void* source, size_t byte_count) {
  get_gpu_state().uploader.upload_bytes(static_cast<std::byte*>(destination),
                                        static_cast<const std::byte*>(source), byte_count);
}

void download(void* destination, const void* source, size_t byte_count) {
  check_status(cudaMemcpyAsync(destination, source, byte_count, cudaMemcpyDeviceToHost,
                               get_compute_stream()),
               "downloading from the GPU");
  synchronize();
}

KernelTable make_kernel_table() {
  KernelTable table;
  register_pointwise_kernels(table);
  register_matrix_kernels(table);
  register_reduction_kernels(table);
  register_conv_kernels(table);
  register_pool_kernels(table);
  register_optimizer_kernels(table);
  table.fused_bf16 = &get_fused_kernels();
  return table;
}

}  // namespace

void check_status(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw DeviceError(std::string("CUDA failed while ") + action + ": " + cudaGetErrorString(status) +
                    ". " + get_error_advice(status));
}

std::string get_gpu_name() {
  return query_supported_gpu().name;
}

cudaStream_t get_compute_stream() {
  return get_gpu_state().stream;
}

const cudaDeviceProp& get_gpu_properties() {
  return get_gpu_state().properties;
}

int64_t count_resident_blocks(const void* kernel, int thread_count, size_t shared_bytes) {
  static std::mutex mutex;
  // `thread_count` is not part of the key, because each kernel has only one block size.
  static std::map<std::pair<const void*, size_t>, int> block_counts;
  const std::lock_guard lock(mutex);
  int& block_count = block_counts[{kernel, shared_bytes}];
  if (block_count == 0) {
    check_status(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(get_gpu_properties().sharedMemPerBlockOptin)),
        "raising the shared memory limit");
    check_status(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&block_count, kernel, thread_count,
                                                               shared_bytes),
                 "computing the occupancy");
  }
  return int64_t{block_count} * get_gpu_properties().multiProcessorCount;
}

std::shared_ptr<std::byte> allocate(size_t byte_count) {
  byte_count = std::max<size_t>(byte_count, 1);
  std::shared_ptr<std::byte> buffer(
      static_cast<std::byte*>(get_gpu_state().buffer_pool.acquire_buffer(byte_count)),
      [byte_count](std::byte* address) {
        get_gpu_state().buffer_pool.release_buffer(address, byte_count);
      });
  if (get_gpu_state().is_poisoning_enabled)
    check_status(cudaMemsetAsync(buffer.get(), 0xff, byte_count, get_compute_stream()),
                 "filling a buffer");
  return buffer;
}

void set_buffer_poisoning(bool enabled) {
  get_gpu_state().is_poisoning_enabled = enabled;
}

void copy(void* destination, const void* source, size_t byte_count) {
  check_status(cudaMemcpyAsync(destination, source, byte_count, cudaMemcpyDeviceToDevice,
                               get_compute_stream()),
               "copying on the GPU");
}

void synchronize() {
  check_status(cudaStreamSynchronize(get_compute_stream()), "computing");
}

void add_memory_traffic(int64_t bytes) {
  get_gpu_state().traffic_bytes += bytes;
}

const DeviceRuntime& get_runtime() {
  static const KernelTable kKernels = make_kernel_table();
  static const DeviceRuntime kRuntime{
      .f32_kernels = &kKernels,
      .f64_kernels = nullptr,
      .get_name = get_gpu_name,
      .allocate = allocate,
      .copy = copy,
      .synchronize = synchronize,
      .upload = upload,
      .download = download,
      .fill = fill,
      .convert_to_bf16 = convert_to_bf16,
      .convert_to_f32 = convert_to_f32,
      .check_bf16_support = check_bf16_support,
      .get_memory_traffic = [] { return get_gpu_state().traffic_bytes.load(); }};
  return kRuntime;
}

}  // namespace patchcraft::kernels::cuda
