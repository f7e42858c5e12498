#include "kernels/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <exception>

#include "kernels/cpu_limits.h"
#include "kernels/parallel_backoff.h"

namespace patchcraft::kernels {
namespace {

std::atomic<int> thread_count = get_default_thread_count();
std::atomic<int> active_task_count = 0;
thread_local ParallelBackoff backoff;  // Each calling thread has its own OpenMP team.

// After a fork, GCC's OpenMP would deadlock on threads that the child does not have.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { thread_count = 1; });

// Unlike wall time, CPU time excludes the periods during which the calling thread was preempted.
double get_thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

}  // namespace

int count_available_cores() {
  return count_usable_cpus();
}

void set_thread_count(int count) {
  thread_count = count;
  backoff = {};
}

ActiveTaskGuard::ActiveTaskGuard() {
  ++active_task_count;
}

ActiveTaskGuard::~ActiveTaskGuard() {
  --active_task_count;
}

int get_thread_budget() {
  return omp_in_parallel() != 0 ? 1
                                : std::max(thread_count / std::max(active_task_count.load(), 1), 1);
}

void parallel_ranges(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  const int thread_budget = get_thread_budget();
  if (thread_budget <= 1 || count <= 1 || backoff.is_paused(omp_get_wtime())) {
    body(0, count);
    return;
  }
  std::exception_ptr exception;  // An exception must not propagate out of an OpenMP region.
  double work_duration = 0;
  const double start_time = omp_get_wtime();
#pragma omp parallel num_threads(thread_budget) reduction(+ : work_duration)
  {
    unbind_team_thread();
    const double start_cpu_seconds = get_thread_cpu_seconds();
    const int64_t team_size = omp_get_num_threads();
    const int64_t begin = count * omp_get_thread_num() / team_size;
    const int64_t end = count * (omp_get_thread_num() + 1) / team_size;
    try {
      if (begin < end) body(begin, end);
    } catch (...) {
#pragma omp critical
      exception = std::current_exception();
    }
    work_duration += get_thread_cpu_seconds() - start_cpu_seconds;
  }
  backoff.record_region(start_time, omp_get_wtime(), work_duration);
  if (exception) std::rethrow_exception(exception);
}

void parallel_tasks(int64_t count, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next_index = 0;
  parallel_ranges(count, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t i = next_index++; i < count; i = next_index++) body(i);
  });
}

}  // namespace patchcraft::kernels
