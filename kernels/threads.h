// The parallel loops of the CPU kernels. No kernel's arithmetic depends on how its work is split,
// so results are bitwise identical for any thread count.
#pragma once

#include <cstdint>
#include <functional>

namespace patchcraft::kernels {

// Returns the number of cores that this process may use, limited by its cgroup quota.
int count_available_cores();

// Sets the total number of threads for all kernels; initially get_default_thread_count().
void set_thread_count(int count);

// Registers, during its lifetime, one of several concurrent tasks, such as scoring one image. The
// threads are divided equally among the active tasks.
class ActiveTaskGuard {
 public:
  ActiveTaskGuard();
  ActiveTaskGuard(const ActiveTaskGuard&) = delete;
  ActiveTaskGuard& operator=(const ActiveTaskGuard&) = delete;
  ~ActiveTaskGuard();
};

// Returns the number of threads that a parallel loop would use now.
int get_thread_budget();

// Splits [0, count) into one range per thread, and calls body(begin, end) on each. Nested parallel
// loops run serially.
void parallel_ranges(int64_t count, const std::function<void(int64_t, int64_t)>& body);

// Calls body(i) for each i in [0, count), with dynamic scheduling. For few, long tasks.
void parallel_tasks(int64_t count, const std::function<void(int64_t)>& body);

// Calls body(i) for each i in [0, count), with static scheduling.
template <typename Body>
void parallel_for(int64_t count, const Body& body) {
  parallel_ranges(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace patchcraft::kernels
