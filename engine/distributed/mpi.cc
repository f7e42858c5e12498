// Return codes are not checked: MPI's default error handler prints a message and aborts all ranks.
#include <mpi.h>

#include <chrono>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "base/stopwatch.h"
#include "engine/distributed/transport.h"

namespace patchcraft::distributed::transport {
namespace {

Membership get_membership() {
  Membership membership;
  MPI_Comm_rank(MPI_COMM_WORLD, &membership.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &membership.world_size);
  return membership;
}

int to_mpi_count(uint64_t count) {
  if (count > INT_MAX) throw std::length_error("an MPI message exceeds the limit of 2 GB");
  return static_cast<int>(count);
}

// MPI's blocking collectives busy-wait on a core that this rank's data loader could use. So each
// collective is preceded by this barrier, which yields for kYieldSeconds and then sleeps between
// polls.
void wait_at_barrier() {
  constexpr double kYieldSeconds = 0.005;
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
  const Stopwatch stopwatch;
  while (true) {
    int is_complete = 0;
    MPI_Test(&barrier, &is_complete, MPI_STATUS_IGNORE);
    if (is_complete != 0) return;
    stopwatch.get_elapsed_seconds() < kYieldSeconds
        ? std::this_thread::yield()
        : std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace

std::string get_library_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  const std::string description = text;
  return description.substr(0, description.find_first_of(",\n"));
}

Membership initialize() {
  int provided_thread_level = 0;  // MPI_THREAD_FUNNELED: only this thread calls MPI.
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided_thread_level);
  return get_membership();
}

void finalize() {
  wait_at_barrier();  // Rank 0 may still be running, and may abort the job.
  MPI_Finalize();
}

void abort(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

std::vector<std::string> gather(std::string_view local_bytes, Receivers receivers) {
  const auto [rank, world_size] = get_membership();
  const int size = to_mpi_count(local_bytes.size());
  std::vector<int> sizes(world_size);
  wait_at_barrier();
  MPI_Allgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::vector<int> offsets = {0};
  for (const int64_t length : sizes) offsets.push_back(to_mpi_count(offsets.back() + length));

  const bool is_receiver = receivers == Receivers::all || rank == 0;
  std::string received_bytes(is_receiver ? offsets.back() : 0, '\0');
  if (receivers == Receivers::all) {
    MPI_Allgatherv(local_bytes.data(), size, MPI_BYTE, received_bytes.data(), sizes.data(),
                   offsets.data(), MPI_BYTE, MPI_COMM_WORLD);
  } else {
    MPI_Gatherv(local_bytes.data(), size, MPI_BYTE, received_bytes.data(), sizes.data(),
                offsets.data(), MPI_BYTE, /*root=*/0, MPI_COMM_WORLD);
  }
  std::vector<std::string> messages;
  for (int sender = 0; is_receiver && sender < world_size; ++sender)
    messages.push_back(received_bytes.substr(offsets[sender], sizes[sender]));
  return messages;
}

void all_reduce_sum(std::span<float> values) {
  wait_at_barrier();
  MPI_Allreduce(MPI_IN_PLACE, values.data(), to_mpi_count(values.size()), MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
}

}  // namespace patchcraft::distributed::transport
