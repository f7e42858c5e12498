// The process under job schedulers, in containers and in pipelines.
#include <algorithm>
#include <cstdlib>
#include <format>
#include <map>

#include "base/text.h"
#include "engine/distributed/launcher.h"
#include "engine/distributed/transport.h"
#include "kernels/cpu_limits.h"
#include "kernels/parallel_backoff.h"
#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {
namespace {

using Variables = std::map<std::string, std::string>;

distributed::LaunchEnvironment read_launch_with(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  distributed::LaunchEnvironment launch = distributed::read_launch_environment();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return launch;
}

// Returns the elapsed time of 10,000 regions of 100 microseconds of work each, on two threads.
double simulate_regions(double delay_probability) {
  constexpr double kWorkDuration = 1e-4;
  constexpr double kTimeSlice = 4e-3;
  kernels::ParallelBackoff backoff;
  Random random(0);
  double now = 0;
  for (int i = 0; i < 10'000; ++i) {
    const double start_time = now;
    if (backoff.is_paused(now)) {
      now += kWorkDuration;
      continue;
    }
    now += kWorkDuration / 2 +
           (random.sample_uniform_int(10'000) < delay_probability * 10'000 ? kTimeSlice : 0);
    backoff.record_region(start_time, now, kWorkDuration);
  }
  return now;
}

TEST_CASE("the backoff keeps the speedup on idle cores, and bounds the loss on busy ones") {
  CHECK(simulate_regions(0) == doctest::Approx(0.5));
  CHECK(simulate_regions(0.001) < 0.6);
  for (const double delay_probability : {0.02, 0.3, 1.0})
    CHECK(simulate_regions(delay_probability) < 1.15);  // Serial execution takes 1.
}

TEST_CASE("the CPU quota is the lowest of a cgroup and its ancestors, rounded up") {
  const TemporaryDirectory root;
  CHECK(!kernels::read_cpu_quota(root.path()));
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  CHECK(!kernels::read_cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  CHECK(kernels::read_cpu_quota(root.path()) == 8);
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  CHECK(kernels::read_cpu_quota(root.path()) == 3);

  root.write("proc/self/cgroup", "3:cpuset:/job\n2:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(!kernels::read_cpu_quota(root.path()));
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(kernels::read_cpu_quota(root.path()) == 1);
}

TEST_CASE("the default thread count follows OMP_NUM_THREADS") {
  const CliFixture directory;
  const auto get_help = [&](const std::string& variables) {
    return directory.run_shell(variables + " ./patchcraft detect --help | grep -e --threads")
        .stdout_text;
  };
  CHECK(get_help("OMP_NUM_THREADS=1") == Containing{"N=1 "});
  CHECK(get_help("OMP_NUM_THREADS=7") ==
        Containing{std::format("N={} ", std::min(7, kernels::read_cpu_quota().value_or(7)))});
}

TEST_CASE("OMP_PROC_BIND leaves every thread all the CPUs") {
  const CliFixture directory;
  // The process waits for a second path while the shell reads its threads' affinity masks.
  const ProcessResult result = directory.run_shell(
      "mkfifo paths records; "
      "OMP_PROC_BIND=true ./patchcraft detect - --model model --threads 2 --format jsonl "
      "<paths >records & "
      "exec 3>paths 4<records; echo a.png >&3; read -r record <&4; "
      "grep -h Cpus_allowed_list /proc/$$/status /proc/$!/task/*/status | uniq -c; "
      "exec 3>&-; wait $!");
  CHECK(result.exit_status == 0);
  CHECK(std::ranges::count(result.stdout_text, '\n') == 1);
  CHECK(std::stoi(result.stdout_text) >= 3);  // The shell, and at least two threads.
}

TEST_CASE("an interactive Slurm step is one process, unless an MPI launcher runs in it") {
  CHECK(read_launch_with({{"SLURM_STEP_NUM_TASKS", "4"}}).world_size == 4);
  Variables variables = {{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PTY_PORT", "40000"}};
  CHECK(read_launch_with(variables).world_size == 1);
  variables["PMI_SIZE"] = "3";
  CHECK(read_launch_with(variables).world_size == 3);
  CHECK(read_launch_with(variables).world_size_variable == "PMI_SIZE");
}

TEST_CASE("a build without MPI names the variable that made it a rank" *
          doctest::skip(!distributed::transport::get_library_version().empty())) {
  const CliFixture directory;
  const ProcessResult result = directory.run_shell(
      "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=40000 PMIX_RANK=0 setsid -w ./patchcraft detect "
      "a.png");
  CHECK(result.exit_status == 2);
  CHECK(result.stderr_text == Containing{"SLURM_STEP_NUM_TASKS=4"});
}

TEST_CASE("the local rank comes from any launcher's variable, or is unknown") {
  CHECK(!read_launch_with({{"PMI_SIZE", "8"}}).local_rank);
  for (const char* name : {"MPI_LOCALRANKID", "PMI_LOCAL_RANK", "PALS_LOCAL_RANKID"}) {
    CHECK(read_launch_with({{"PMI_SIZE", "8"}, {name, "3"}, {"SLURM_LOCALID", "0"}}).local_rank ==
          3);
  }
}

TEST_CASE("each invalid line of a path list gets one error record, and the next line is scored") {
  const CliFixture directory;
  const std::vector<std::string> bad_lines = {
      "GIF89a.gif", std::string(100'000, 'x'), "\x89PNG", "\xff\xfe.png", "\xff\xd8\xff", "-"};
  directory.write("list", join(bad_lines, "\n") + "\n.\\a.png\n");
  const ProcessResult result =
      directory.run_shell("./patchcraft detect - --model model --format jsonl <list");
  CHECK(result.exit_status == 1);
  const std::vector<std::string> records = split_and_trim(result.stdout_text, '\n');
  REQUIRE(records.size() == bad_lines.size() + 2);  // The last is empty.
  for (size_t i = 0; i < bad_lines.size(); ++i)
    CHECK(Json::parse(records[i])["verdict"] == "error");
  CHECK(Json::parse(records[bad_lines.size()])["verdict"] != "error");
}

}  // namespace
}  // namespace patchcraft::tests
