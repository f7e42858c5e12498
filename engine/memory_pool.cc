#include "engine/memory_pool.h"

#include <algorithm>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace patchcraft {
namespace {

constexpr uint8_t kGuardByte = 0xff;  // Repeated, it is a NaN in both f32 and f64.

// Lets AddressSanitizer detect accesses to idle buffers.
void set_addressable([[maybe_unused]] Buffer& buffer, [[maybe_unused]] bool is_addressable) {
#ifdef __SANITIZE_ADDRESS__
  (is_addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(buffer.data(),
                                                                                 buffer.size());
#endif
}

}  // namespace

MemoryPool& MemoryPool::get_instance() {
  static auto* const kPool = new MemoryPool;  // Never destroyed: static tensors may outlive it.
  return *kPool;
}

std::shared_ptr<std::byte> MemoryPool::acquire(size_t size) {
  const size_t guard_size = guards_enabled_ ? 256 : 0;
  const std::shared_ptr<Buffer> owner(new Buffer(acquire_buffer(size + 2 * guard_size)),
                                      [this, guard_size](Buffer* buffer) {
                                        release_buffer(std::move(*buffer), guard_size);
                                        delete buffer;
                                      });
  if (guard_size > 0) std::fill_n(owner->data(), owner->size(), kGuardByte);
  return {owner, reinterpret_cast<std::byte*>(owner->data() + guard_size)};
}

MemoryPool::Usage MemoryPool::get_usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

Buffer MemoryPool::acquire_buffer(size_t size) {
  const std::lock_guard lock(mutex_);
  Buffer buffer;
  std::vector<IdleBuffer>& idle_buffers = idle_by_size_[size];
  if (idle_buffers.empty()) {
    buffer = Buffer(size);
  } else {
    // The buffer that this thread released last is the most likely to be in its CPU cache.
    auto best =
        std::find_if(idle_buffers.rbegin(), idle_buffers.rend(), [](const IdleBuffer& candidate) {
          return candidate.last_thread == std::this_thread::get_id();
        });
    if (best == idle_buffers.rend()) best = idle_buffers.rbegin();
    buffer = std::move(best->buffer);
    idle_buffers.erase(std::next(best).base());
    usage_.idle_bytes -= size;
    set_addressable(buffer, true);
  }
  usage_.used_bytes += size;
  usage_.peak_used_bytes = std::max(usage_.peak_used_bytes, usage_.used_bytes);
  // Evicts the idle buffers when the requested sizes have changed.
  if (usage_.used_bytes + usage_.idle_bytes > 2 * usage_.peak_used_bytes) {
    idle_by_size_.clear();
    usage_.idle_bytes = 0;
  }
  return buffer;
}

void MemoryPool::release_buffer(Buffer buffer, size_t guard_size) {
  const std::lock_guard lock(mutex_);
  const size_t size = buffer.size();
  const auto is_intact = [&](const uint8_t* bytes) {
    return std::count(bytes, bytes + guard_size, kGuardByte) == static_cast<ptrdiff_t>(guard_size);
  };
  if (!is_intact(buffer.data()) || !is_intact(buffer.data() + size - guard_size))
    ++usage_.overrun_count;
  usage_.used_bytes -= size;
  usage_.idle_bytes += size;
  set_addressable(buffer, false);
  idle_by_size_[size].push_back({std::move(buffer), std::this_thread::get_id()});
}

}  // namespace patchcraft
