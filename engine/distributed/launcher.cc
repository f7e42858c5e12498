#include "engine/distributed/launcher.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/text.h"

namespace patchcraft::distributed {
namespace {

struct EnvironmentVariable {
  const char* name;
  int value;
};

// The first variable in `names` whose value is a number.
std::optional<EnvironmentVariable> find_numeric_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    if (const std::optional<double> number = parse_number(text == nullptr ? "" : text))
      return EnvironmentVariable{name, static_cast<int>(std::clamp(*number, 0.0, 1e9))};
  }
  return std::nullopt;
}

// `srun -n 4 --pty bash` starts one shell whose children all inherit a task count of 4. The tasks
// of an `srun --mpi=pmix` from that shell can inherit SLURM_PTY_PORT, but have no controlling
// terminal.
bool is_interactive_slurm_step() {
  return find_numeric_variable({"SLURM_PTY_PORT"}) &&
         (!find_numeric_variable({"PMIX_RANK"}) || std::ifstream("/dev/tty").is_open());
}

}  // namespace

// The variables of Open MPI, MPICH, PALS and Slurm. Slurm's have the lowest priority, because the
// ranks of an mpirun inside a Slurm job inherit the Slurm variables of mpirun's daemons.
LaunchEnvironment read_launch_environment() {
  std::optional<EnvironmentVariable> world_size =
      find_numeric_variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  if (!world_size && !is_interactive_slurm_step())
    world_size = find_numeric_variable({"SLURM_STEP_NUM_TASKS"});
  if (!world_size) return {};
  const std::optional<EnvironmentVariable> local_rank =
      find_numeric_variable({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PMI_LOCAL_RANK",
                             "PALS_LOCAL_RANKID", "SLURM_LOCALID"});
  return {world_size->value, world_size->name,
          local_rank.transform([](EnvironmentVariable variable) { return variable.value; })};
}

}  // namespace patchcraft::distributed
