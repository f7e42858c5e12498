// The CPUs that the environment grants this process: OpenMP's variables and the cgroup quota.
#pragma once

#include <filesystem>
#include <optional>

namespace patchcraft::kernels {

// The CPUs in the affinity mask and in OMP_PLACES, limited by the cgroup quota.
int count_usable_cpus();

// OMP_NUM_THREADS, limited by the cgroup quota; without that variable, count_usable_cpus().
int get_default_thread_count();

// The lowest CPU quota of this process's cgroup and its ancestors, in CPUs and rounded up. `root`
// is the directory that holds proc/ and sys/.
std::optional<int> read_cpu_quota(const std::filesystem::path& root = "/");

// With OMP_PROC_BIND or OMP_PLACES, OpenMP binds the main thread to the first OpenMP place, and
// every std::thread inherits that one CPU. A program that starts threads of its own calls this
// first, on its main thread: all threads may then run on the union of the places. A library must
// not call it.
void disable_thread_binding();

// OpenMP also binds each thread when it first enters a parallel region. After
// disable_thread_binding() this unbinds the calling thread; otherwise it does nothing.
void unbind_team_thread();

}  // namespace patchcraft::kernels
