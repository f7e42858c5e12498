// Hashes and compares all the files of a data set, on several threads and ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "data/dataset/dataset.h"
#include "data/dataset/split_record.h"
#include "data/image/decode.h"

namespace patchcraft {

struct ImageScanner {
  int thread_count = 1;
  int64_t max_pixels = kDefaultMaxPixels;

  // If true, all ranks make the same calls on the same data set, and each processes a shard of it.
  bool is_collective = false;

  std::function<void(const char* activity, int64_t done_count, int64_t total_count)> on_progress =
      [](const char* /*activity*/, int64_t /*done_count*/, int64_t /*total_count*/) {};

  // Sets each sample's `digest`.
  void compute_digests(Dataset& dataset, const SplitHistory& history) const;

  // Decodes each image, and returns the `group_ids` that select_holdout takes.
  std::vector<int64_t> group_near_duplicates(const Dataset& dataset) const;
};

}  // namespace patchcraft
