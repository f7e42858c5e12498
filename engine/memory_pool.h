// Caches freed buffers for the next allocation of the same size. A network allocates the same sizes
// in every pass, and the page faults of a new buffer cost as much as the arithmetic that fills it.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/buffer.h"

namespace patchcraft {

// Thread-safe. Its used and idle buffers together never exceed twice the peak of the used ones.
class MemoryPool {
 public:
  // Returns the pool of the tensors on the CPU.
  static MemoryPool& get_instance();

  // Returns uninitialized memory. The deleter returns the memory to the pool, so the pool must
  // outlive the pointer.
  std::shared_ptr<std::byte> acquire(size_t size);

  // For testing kernels. Each buffer is then filled with NaN and surrounded by guard regions of
  // NaN, so an invalid read corrupts the result, and an out-of-bounds write increments
  // `overrun_count`.
  void set_guards_enabled(bool enabled) { guards_enabled_ = enabled; }

  struct Usage {
    size_t used_bytes = 0;
    size_t peak_used_bytes = 0;
    size_t idle_bytes = 0;
    size_t overrun_count = 0;
  };
  Usage get_usage() const;

 private:
  struct IdleBuffer {
    Buffer buffer;
    std::thread::id last_thread;
  };

  Buffer acquire_buffer(size_t size);
  void release_buffer(Buffer buffer, size_t guard_size);

  std::atomic<bool> guards_enabled_ = false;
  mutable std::mutex mutex_;
  std::unordered_map<size_t, std::vector<IdleBuffer>> idle_by_size_;
  Usage usage_;
};

}  // namespace patchcraft
