// The processes of one job, and collective operations on values. A process that has not initialized
// a group is rank 0 in a world of size 1, and runs the same code without MPI.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/distributed/packing.h"
#include "engine/distributed/transport.h"

namespace patchcraft::distributed {

int get_rank();
int get_world_size();

// Rank 0 prints the job's output and writes its files.
inline bool is_root_rank() {
  return get_rank() == 0;
}

// If a launcher started several processes, initializes MPI and binds this process to one GPU of its
// host. Call it before any GPU is used. Throws if there are several processes and the build has no
// MPI.
void initialize_process_group();

// The functions below are collective: all ranks call them in the same order, on the thread that
// initialized the group.

void finalize_process_group();

// The number of ranks whose CPU affinity overlaps this rank's, including this rank.
int count_ranks_sharing_cores();

// Throws, naming `description`, unless `value` is equal on all ranks.
void check_equal_on_all_ranks(std::string_view description, const std::string& value);

using transport::Receivers;

// Returns each rank's `local_value`, in rank order. The result is empty on a non-receiving rank.
template <typename T>
std::vector<T> gather(T local_value, Receivers receivers = Receivers::all) {
  if (get_world_size() == 1) return {std::move(local_value)};
  std::vector<T> values;
  for (const std::string& bytes : transport::gather(pack(std::move(local_value)), receivers))
    values.push_back(unpack<T>(bytes));
  return values;
}

// Returns rank 0's `value` on all ranks.
template <typename T>
T broadcast(T value) {
  if (get_world_size() == 1) return value;
  const std::string bytes = is_root_rank() ? pack(std::move(value)) : "";
  return unpack<T>(transport::gather(bytes, Receivers::all).front());
}

bool all_reduce_or(bool local_value);

}  // namespace patchcraft::distributed
