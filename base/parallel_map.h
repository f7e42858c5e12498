// Transforms a stream of items on several threads, and delivers the results in input order.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace patchcraft {

// next_item() returns a std::optional item, empty at the end of the stream, and may block.
// transform(item) runs on up to `thread_count` threads. consume(result) is called as soon as all
// earlier results are consumed. Calls of next_item are serialized, and so are calls of consume. The
// first exception stops the stream and is rethrown.
template <typename NextItem, typename Transform, typename Consume>
void parallel_map(int thread_count, NextItem next_item, Transform transform, Consume consume) {
  // Bounds the number of results that are buffered while an earlier item is still in progress.
  const int64_t max_pending_count = int64_t{256} * thread_count;

  std::mutex input_mutex;  // Guards the next two variables.
  int64_t started_count = 0;
  bool is_exhausted = false;

  std::mutex output_mutex;  // Guards the next three variables.
  int64_t consumed_count = 0;
  std::map<int64_t, decltype(transform(*next_item()))> pending_results;
  std::exception_ptr first_exception;
  std::condition_variable result_consumed;

  const auto wait_for_capacity = [&] {
    std::unique_lock output_lock(output_mutex);
    result_consumed.wait(output_lock, [&] {
      return first_exception || started_count - consumed_count < max_pending_count;
    });
    return !first_exception;
  };
  const auto process_item = [&] {
    std::unique_lock input_lock(input_mutex);
    if (is_exhausted || !wait_for_capacity()) return false;
    is_exhausted = true;  // Remains true if next_item() throws.
    const auto item = next_item();
    if (!item) return false;
    is_exhausted = false;
    const int64_t index = started_count++;
    input_lock.unlock();

    auto result = transform(*item);

    const std::lock_guard output_lock(output_mutex);
    pending_results.emplace(index, std::move(result));
    for (; pending_results.contains(consumed_count); ++consumed_count)
      consume(pending_results.extract(consumed_count).mapped());
    result_consumed.notify_all();
    return true;
  };
  const auto run_worker = [&] {
    try {
      while (process_item()) continue;
    } catch (...) {
      const std::lock_guard output_lock(output_mutex);
      if (!first_exception) first_exception = std::current_exception();
      result_consumed.notify_all();
    }
  };

  {
    std::vector<std::jthread> workers;
    for (int i = 1; i < thread_count; ++i) workers.emplace_back(run_worker);
    run_worker();
  }
  if (first_exception) std::rethrow_exception(first_exception);
}

}  // namespace patchcraft
