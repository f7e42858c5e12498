#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>

#include "base/parallel_map.h"
#include "data/image/memory_budget.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

// Returns a function that yields 0, 1, ..., end - 1.
auto make_counter(std::atomic<int>& next_item, int end) {
  return [&next_item, end] { return next_item < end ? std::optional(next_item++) : std::nullopt; };
}

void yield_randomly(int item) {
  for (int64_t i = Random(item).sample_uniform_int(20); i > 0; --i) std::this_thread::yield();
}

TEST_CASE("parallel_map preserves the order, and bounds the results pending behind a slow item") {
  for (const int thread_count : {1, 2, 5}) {
    std::atomic<int> next_item = 0;
    std::vector<int> results;
    int max_pending_count = 0;
    const auto transform = [&](int item) {
      while (item == 0 && thread_count > 1 && next_item < 256 * thread_count)
        std::this_thread::yield();
      yield_randomly(item);
      return item;
    };
    parallel_map(thread_count, make_counter(next_item, 3000), transform, [&](int item) {
      max_pending_count = std::max(max_pending_count, next_item - item);
      results.push_back(item);
    });
    std::vector<int> expected(3000);
    std::ranges::iota(expected, 0);
    CHECK(results == expected);
    CHECK(max_pending_count <= 256 * thread_count);
  }
}

TEST_CASE("parallel_map delivers a result while next_item is blocked") {
  std::atomic<int> consumed_count = 0;
  int started_count = 0;
  const auto wait_and_produce = [&] {  // Like a client that waits for each result.
    while (consumed_count < started_count) std::this_thread::yield();
    return started_count < 20 ? std::optional(started_count++) : std::nullopt;
  };
  parallel_map(3, wait_and_produce, [](int item) { return item; }, [&](int) { ++consumed_count; });
  CHECK(consumed_count == 20);
}

TEST_CASE("parallel_map stops at an exception and rethrows it") {
  std::atomic<int> next_item = 0;
  const auto transform = [](int item) {
    return item == 10 ? throw std::runtime_error("ten") : item;
  };
  CHECK(get_error_message([&] {
          parallel_map(3, make_counter(next_item, 1'000'000), transform, [](int) {});
        }) == "ten");
  CHECK(next_item < 1000);
}

TEST_CASE("reservations stay within the capacity plus one, and an oversized one succeeds") {
  MemoryBudget budget(100);
  std::atomic<int> next_item = 0;
  std::atomic<int> reserved_size = 0;
  int max_reserved_size = 0;
  const auto transform = [&](int item) {
    MemoryBudget::Reservation reservation(budget);
    reservation.grow(20);
    reservation.grow(40);
    const int current_size = reserved_size += 60;
    yield_randomly(item);
    reserved_size -= 60;
    return current_size;
  };
  parallel_map(8, make_counter(next_item, 500), transform, [&](int current_size) {
    max_reserved_size = std::max(max_reserved_size, current_size);
  });
  CHECK(max_reserved_size <= 160);
  MemoryBudget::Reservation(budget).grow(1000);
}

}  // namespace
}  // namespace patchcraft::tests
