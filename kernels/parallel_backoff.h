// A parallel region ends only when each of its threads has been scheduled. On cores that other
// processes keep busy, a region of microseconds can therefore take a whole time slice.
#pragma once

#include <algorithm>

namespace patchcraft::kernels {

// Accumulates the time that parallel regions saved compared with serial execution. When the total
// is negative, regions run serially for kPauseFactor times the lost time, which bounds the overhead
// to about a tenth of the run time. All times are in seconds.
class ParallelBackoff {
 public:
  bool is_paused(double now) const { return now < resume_time_; }

  // `work_duration` is the CPU time of all threads, which estimates the serial duration.
  void record_region(double start_time, double end_time, double work_duration) {
    saved_time_ = std::min(saved_time_ + work_duration - (end_time - start_time), kMaxSavedTime);
    if (saved_time_ >= 0) return;
    resume_time_ = end_time + std::min(-saved_time_ * kPauseFactor, kMaxPause);
    saved_time_ = 0;
  }

 private:
  static constexpr double kInitialSavedTime = 0.01;  // Allows for thread creation.
  static constexpr double kMaxSavedTime = 0.1;       // Allows for occasional scheduling delays.
  static constexpr double kPauseFactor = 10;
  static constexpr double kMaxPause = 1;  // Limits the pause after a process was suspended.

  double saved_time_ = kInitialSavedTime;
  double resume_time_ = 0;
};

}  // namespace patchcraft::kernels
