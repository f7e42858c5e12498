// Detects that a whole class of a data set is unreadable, as after its volume is unmounted.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "data/dataset/dataset.h"
#include "data/dataset/shard.h"

namespace patchcraft {

class ClassMonitor {
 public:
  // `dataset` must outlive the monitor. `purpose` is "train" or "validate", for messages.
  ClassMonitor(const Dataset& dataset, const char* purpose, int64_t max_pixels)
      : dataset_(dataset), purpose_(purpose), max_pixels_(max_pixels) {}

  // Throws unless the class has a readable image. The search starts at the image that the previous
  // call found.
  void check_class(bool generated);

  // Calls check_class for each class that occurs in `unreadable_files`.
  void check_failures(const std::vector<UnreadableFile>& unreadable_files);

 private:
  const Dataset& dataset_;
  const char* purpose_;
  int64_t max_pixels_;
  std::array<int64_t, 2> readable_indices_{};  // Sample indices: real, generated.
};

}  // namespace patchcraft
