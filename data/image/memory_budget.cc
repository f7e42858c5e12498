#include "data/image/memory_budget.h"

namespace patchcraft {

MemoryBudget::Reservation::Reservation(MemoryBudget& budget) : budget_(budget) {
  const std::lock_guard lock(budget_.mutex_);
  entry_ = budget_.reservations_.insert(budget_.reservations_.end(), 0);
}

MemoryBudget::Reservation::~Reservation() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.reserved_bytes_ -= *entry_;
  budget_.reservations_.erase(entry_);
  budget_.released_.notify_all();
}

void MemoryBudget::Reservation::grow(size_t byte_count) {
  std::unique_lock lock(budget_.mutex_);
  budget_.released_.wait(lock, [&] {
    return entry_ == budget_.reservations_.begin() ||
           budget_.reserved_bytes_ + byte_count <= budget_.capacity_bytes_;
  });
  budget_.reserved_bytes_ += byte_count;
  *entry_ += byte_count;
}

}  // namespace patchcraft
