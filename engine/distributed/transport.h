// The interface to MPI. A build links either mpi.cc or stubs.cc, and no other file differs.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace patchcraft::distributed::transport {

// The MPI library's name and version, or "" in a build without MPI.
std::string get_library_version();

struct Membership {
  int rank = 0;
  int world_size = 1;
};

Membership initialize();
void finalize();

// Terminates all ranks.
[[noreturn]] void abort(int status);

enum class Receivers { root, all };

// Returns each rank's bytes, in rank order. The result is empty on a non-receiving rank.
std::vector<std::string> gather(std::string_view local_bytes, Receivers receivers);

// Replaces each value by its sum over the ranks.
void all_reduce_sum(std::span<float> values);

}  // namespace patchcraft::distributed::transport
