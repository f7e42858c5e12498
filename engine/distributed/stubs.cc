// Linked instead of mpi.cc in a build without MPI, where only get_library_version() is reachable.
#include <stdexcept>

#include "engine/distributed/transport.h"

namespace patchcraft::distributed::transport {
namespace {

[[noreturn]] void throw_mpi_unavailable() {
  throw std::runtime_error("this build has no MPI");
}

}  // namespace

// clang-format off
std::string get_library_version() { return ""; }
Membership initialize() { throw_mpi_unavailable(); }
void finalize() { throw_mpi_unavailable(); }
void abort(int) { throw_mpi_unavailable(); }
std::vector<std::string> gather(std::string_view, Receivers) { throw_mpi_unavailable(); }
void all_reduce_sum(std::span<float>) { throw_mpi_unavailable(); }
// clang-format on

}  // namespace patchcraft::distributed::transport
