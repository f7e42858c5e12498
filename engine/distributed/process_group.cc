#include "engine/distributed/process_group.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <format>
#include <stdexcept>

#include "engine/distributed/launcher.h"
#include "kernels/visible_devices.h"

namespace patchcraft::distributed {
namespace {

transport::Membership membership;

using HostName = std::array<char, HOST_NAME_MAX + 1>;

HostName get_host_name() {
  HostName name{};
  gethostname(name.data(), name.size());
  return name;
}

// Collective. Returns the number of lower ranks on this host.
int compute_local_rank() {
  const std::vector<HostName> host_names = gather(get_host_name());
  return std::count(host_names.begin(), host_names.begin() + get_rank(), host_names[get_rank()]);
}

}  // namespace

int get_rank() {
  return membership.rank;
}

int get_world_size() {
  return membership.world_size;
}

void initialize_process_group() {
  const LaunchEnvironment launch = read_launch_environment();
  if (launch.world_size <= 1) return;
  if (transport::get_library_version().empty()) {
    throw std::runtime_error(std::format(
        "{}={} says that this is one of several ranks, but this build has no MPI. Build it with "
        "make MPI=1, or pass --alone if each process has a job of its own",
        launch.world_size_variable, launch.world_size));
  }
  // Bind the GPU first, because MPI_Init_thread may initialize the GPU runtime.
  if (launch.local_rank) kernels::bind_local_device(*launch.local_rank);
  membership = transport::initialize();
  if (membership.world_size != launch.world_size) {
    throw std::runtime_error(std::format(
        "{} ranks were started, but MPI finds {}. Use the mpirun of {}, or srun --mpi=pmix, or "
        "pass --alone to ignore {}",
        launch.world_size, membership.world_size, transport::get_library_version(),
        launch.world_size_variable));
  }
  const int local_rank = compute_local_rank();
  if (!launch.local_rank) kernels::bind_local_device(local_rank);
}

void finalize_process_group() {
  if (std::exchange(membership, {}).world_size > 1) transport::finalize();
}

int count_ranks_sharing_cores() {
  struct Affinity {
    HostName host_name;
    cpu_set_t cores;
  };
  Affinity local{get_host_name(), {}};
  sched_getaffinity(0, sizeof(local.cores), &local.cores);
  const auto overlaps = [&](Affinity other) {
    CPU_AND(&other.cores, &other.cores, &local.cores);
    return other.host_name == local.host_name && CPU_COUNT(&other.cores) > 0;
  };
  return std::max<int>(1, std::ranges::count_if(gather(local), overlaps));
}

void check_equal_on_all_ranks(std::string_view description, const std::string& value) {
  const std::vector<std::string> values = gather(value);
  for (int rank = 1; rank < get_world_size(); ++rank) {
    if (values[rank] == values[0]) continue;
    throw std::runtime_error(
        std::format("ranks 0 and {} do not have the same {}", rank, description));
  }
}

bool all_reduce_or(bool local_value) {
  return std::ranges::max(gather(local_value ? 1 : 0)) == 1;
}

}  // namespace patchcraft::distributed
