#include "kernels/cpu_limits.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

namespace patchcraft::kernels {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> is_binding_disabled = false;

// Returns the CPUs of all OpenMP places (OMP_PLACES). Empty unless OpenMP binds threads.
cpu_set_t get_union_of_places() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (int place_index = 0; place_index < omp_get_num_places(); ++place_index) {
    std::vector<int> cpu_ids(omp_get_place_num_procs(place_index));
    omp_get_place_proc_ids(place_index, cpu_ids.data());
    for (const int cpu_id : cpu_ids) CPU_SET(cpu_id, &cpus);
  }
  return cpus;
}

void unbind_calling_thread() {
  const cpu_set_t cpus = get_union_of_places();
  sched_setaffinity(0, sizeof(cpus), &cpus);  // A failure affects only performance.
}

// cgroup v2 has "QUOTA PERIOD" in one file, and v1 one file for each. No limit is "max" or -1.
std::optional<int> read_directory_quota(const fs::path& directory) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(directory / "cpu.max") >> quota >> period)) {
    std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
    std::ifstream(directory / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<double>(std::ceil(quota / period), INT_MAX));
}

int limit_by_quota(int cpu_count) {
  static const int kQuota = read_cpu_quota().value_or(INT_MAX);
  return std::min(cpu_count, kQuota);
}

}  // namespace

int count_usable_cpus() {
  const cpu_set_t cpus = get_union_of_places();
  return limit_by_quota(CPU_COUNT(&cpus) > 0 ? CPU_COUNT(&cpus) : omp_get_num_procs());
}

int get_default_thread_count() {
  const bool is_requested = std::getenv("OMP_NUM_THREADS") != nullptr;
  return std::min(is_requested ? limit_by_quota(omp_get_max_threads()) : count_usable_cpus(),
                  omp_get_thread_limit());
}

std::optional<int> read_cpu_quota(const fs::path& root) {
  std::optional<int> min_quota;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is "ID:CONTROLLERS:PATH", where cgroup v2 lists no controllers.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && !("," + controllers + ",").contains(",cpu,")) continue;
    // A container's own cgroup is at the mount point, regardless of `path`.
    fs::path directory = root / "sys/fs/cgroup";
    for (const fs::path& component :
         fs::path(controllers.empty() ? "." : "cpu") / fs::path(path).relative_path()) {
      if (const std::optional<int> quota = read_directory_quota(directory /= component))
        min_quota = std::min(*quota, min_quota.value_or(INT_MAX));
    }
  }
  return min_quota;
}

void disable_thread_binding() {
  is_binding_disabled = omp_get_num_places() > 0;
  if (is_binding_disabled) unbind_calling_thread();
}

void unbind_team_thread() {
  thread_local bool is_unbound = false;
  if (is_binding_disabled && !std::exchange(is_unbound, true)) unbind_calling_thread();
}

}  // namespace patchcraft::kernels
