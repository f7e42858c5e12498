// parallel_map, with the items distributed over the ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <utility>
#include <vector>

#include "base/parallel_map.h"
#include "engine/distributed/process_group.h"

namespace patchcraft::distributed {

// Rank r transforms the items r, r + world_size, and so on, and rank 0 consumes all the results.
template <typename Item, typename Transform, typename Consume>
void map_chunk(int thread_count, const std::vector<Item>& items, Transform& transform,
               Consume& consume) {
  using Result = decltype(transform(items.front()));
  std::vector<Result> local_results;
  size_t item_index = get_rank();
  const auto next_item = [&]() -> std::optional<Item> {
    if (item_index >= items.size()) return std::nullopt;
    return items[std::exchange(item_index, item_index + get_world_size())];
  };
  parallel_map(thread_count, next_item, transform,
               [&](Result& result) { local_results.push_back(std::move(result)); });
  std::vector<std::vector<Result>> results_by_rank =
      gather(std::move(local_results), Receivers::root);
  for (size_t i = 0; is_root_rank() && i < items.size(); ++i)
    consume(results_by_rank[i % get_world_size()][i / get_world_size()]);
}

// Collective. Only rank 0 calls `next_item` and `consume`. pack() must accept items and results.
template <typename NextItem, typename Transform, typename Consume>
void sharded_map(int thread_count, NextItem next_item, Transform transform, Consume consume) {
  if (get_world_size() == 1) return parallel_map(thread_count, next_item, transform, consume);

  // The first chunks are small, for low latency. Later ones are larger, to balance the load.
  constexpr size_t kMaxItemsPerThread = 64;
  bool is_exhausted = !is_root_rank();
  std::exception_ptr exception;  // From next_item(); rethrown after the earlier items are consumed.
  for (size_t items_per_thread = 1;;
       items_per_thread = std::min(2 * items_per_thread, kMaxItemsPerThread)) {
    std::vector<typename decltype(next_item())::value_type> items;
    try {
      while (!is_exhausted && items.size() < items_per_thread * thread_count * get_world_size()) {
        auto item = next_item();
        is_exhausted = !item;
        if (item) items.push_back(std::move(*item));
      }
    } catch (...) {
      exception = std::current_exception();
      is_exhausted = true;
    }
    items = broadcast(std::move(items));
    if (items.empty()) break;
    map_chunk(thread_count, items, transform, consume);
  }
  if (exception) std::rethrow_exception(exception);
}

}  // namespace patchcraft::distributed
