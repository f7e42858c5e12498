// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// Prefetches the next strip's pixels during the matrix products, which leave the memory system
// idle. It requests contiguous ranges of image rows, which load much faster than the same cache
// lines in column order.
class Prefetcher {
 public:
  // Queues pixels [x, min(x + pixel_count, width)) of each row.
  void add(const float* const* rows, int64_t row_count, int64_t x, int64_t pixel_count,
           int64_t width, int64_t channels) {
    const int64_t end = std::min(x + pixel_count, width) * channels;
    if (end < kRangeSize) return;
    for (int64_t row = 0; row < row_count; ++row) {
      for (int64_t offset = x * channels; offset < end && range_count_ < std::ssize(ranges_);
           offset += kRangeSize) {
        ranges_[range_count_++] = rows[row] + std::min(offset, end - kRangeSize);
      }
    }
  }

  // Distributes the prefetches evenly over `step_count` calls of step(), because the processor
  // would drop requests if it received them all at once.
  void set_step_count(int64_t step_count) { step_count_ = step_count; }

  HWY_INLINE void step() {
    for (prefetch_budget_ += range_count_;
         prefetch_budget_ >= step_count_ && next_range_ < range_count_;
         prefetch_budget_ -= step_count_, ++next_range_) {
      PATCHCRAFT_UNROLL
      for (int64_t i = 0; i < kRangeSize; i += kChannelBlock)
        __builtin_prefetch(ranges_[next_range_] + i, 0, 3);
    }
  }

 private:
  static constexpr int64_t kRangeSize = 16 * kChannelBlock;  // 16 cache lines.

  std::array<const float*, 384> ranges_;
  int64_t range_count_ = 0;
  int64_t step_count_ = 1;
  int64_t next_range_ = 0;
  int64_t prefetch_budget_ = 0;
};

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
