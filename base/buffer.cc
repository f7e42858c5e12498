#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace patchcraft {

Buffer::Buffer(size_t size) : size_(size) {
  constexpr size_t kCacheLineSize = 64;
  constexpr size_t kHugePageSize = size_t{2} << 20;
  // Pads to a multiple of the huge page size, if that adds at most a third.
  const size_t padded_size = (size + kHugePageSize - 1) / kHugePageSize * kHugePageSize;
  if (padded_size >= size && padded_size - size <= size / 3) size = padded_size;
  const bool uses_huge_pages = size >= kHugePageSize;
  void* memory = nullptr;
  if (posix_memalign(&memory, uses_huge_pages ? kHugePageSize : kCacheLineSize,
                     std::max<size_t>(size, 1)) != 0) {
    throw std::bad_alloc();
  }
  bytes_.reset(static_cast<uint8_t*>(memory));
#ifdef MADV_HUGEPAGE
  if (uses_huge_pages) madvise(memory, size, MADV_HUGEPAGE);  // A hint: failure is harmless.
#endif
}

}  // namespace patchcraft
