// Bounds the total memory of the images that are being decoded, for any thread count.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <mutex>

namespace patchcraft {

// The oldest reservation never blocks, even if it exceeds the capacity, which prevents deadlock. So
// the total is at most the capacity plus one reservation.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t capacity_bytes = size_t{1} << 30)
      : capacity_bytes_(capacity_bytes) {}

  // The destructor releases all reserved bytes.
  class Reservation {
   public:
    explicit Reservation(MemoryBudget& budget);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    // Reserves `byte_count` more bytes. Blocks until they are available or this reservation is the
    // oldest.
    void grow(size_t byte_count);

   private:
    MemoryBudget& budget_;
    std::list<size_t>::iterator entry_;  // Into MemoryBudget::reservations_.
  };

 private:
  size_t capacity_bytes_;
  size_t reserved_bytes_ = 0;
  std::list<size_t> reservations_;  // The bytes of each reservation, oldest first.
  std::mutex mutex_;
  std::condition_variable released_;
};

}  // namespace patchcraft
