// The environment variables that mpirun or srun sets, which are readable before MPI is initialized.
#pragma once

#include <optional>
#include <string>

namespace patchcraft::distributed {

struct LaunchEnvironment {
  int world_size = 1;
  std::string world_size_variable;  // The variable that gave `world_size`, if any.
  std::optional<int> local_rank;    // The rank among the processes on this host.
};

LaunchEnvironment read_launch_environment();

}  // namespace patchcraft::distributed
