// A shard is one of the processes of data-parallel training. Each loads a part of every batch.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

namespace patchcraft {

struct UnreadableFile {
  int64_t index;  // Into Dataset::samples.
  std::string reason;
};

// Lists the fields for serialization between processes.
inline auto tie_fields(UnreadableFile& file) {
  auto& [index, reason] = file;
  return std::tie(index, reason);
}

// The default is a single shard. Both functions are collective: every shard must call them.
struct Shard {
  using UnreadableFiles = std::vector<UnreadableFile>;

  int index = 0;
  int count = 1;

  // Returns each shard's `local_files`, in shard order.
  std::function<std::vector<UnreadableFiles>(const UnreadableFiles& local_files)> all_gather =
      [](const UnreadableFiles& local_files) { return std::vector<UnreadableFiles>{local_files}; };

  // Returns whether `value` is true on any shard.
  std::function<bool(bool value)> all_reduce_or = [](bool value) { return value; };
};

// Partitions `total` as evenly as possible. The first shards get the remainder.
inline std::vector<int64_t> compute_shard_sizes(int64_t total, int shard_count) {
  std::vector<int64_t> shard_sizes(shard_count, total / shard_count);
  for (int64_t i = 0; i < total % shard_count; ++i) ++shard_sizes[i];
  return shard_sizes;
}

}  // namespace patchcraft
