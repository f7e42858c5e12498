// Prepares batches on worker threads, and prefetches one batch.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/parallel_map.h"
#include "base/random.h"
#include "data/dataset/shard.h"

namespace patchcraft {

// Thrown on every shard if LoaderHooks::stop is set on any. The loader is then unusable.
struct LoaderStopped : std::exception {};

struct LoaderHooks {
  // Returns the sample to read at `position` instead of the unreadable sample `failed_index`. If
  // null, the replacement is the stream's own sample at `position`.
  std::function<int64_t(int64_t failed_index, int64_t position)> choose_replacement = nullptr;

  // Called with this shard's unreadable files before they are replaced. It may throw.
  std::function<void(const std::vector<UnreadableFile>&)> on_failures = nullptr;

  // If not null, setting this flag makes load_next_batch throw LoaderStopped.
  const std::atomic<bool>* stop = nullptr;
};

// Presents the samples as one infinite stream: consecutive epochs, each in its own seeded order. An
// item depends only on its position in the stream, so a run can resume from a position.
//
// Shards partition each batch. Together they load exactly the items that a single loader would, and
// they all advance to the same position.
template <typename Item>
class Loader {
 public:
  // Makes an item from sample `index`. A std::runtime_error marks the file as unreadable.
  using PrepareItem = std::function<Item(int64_t index, Random random)>;

  // Returns the sample index at a position, for a stream that is not divided into epochs.
  using ChooseSample = std::function<int64_t(int64_t position)>;

  struct Batch {
    // This shard's items. Unreadable files are replaced, and a batch may span two epochs.
    std::vector<Item> items;
    std::vector<UnreadableFile> unreadable_files;  // Of all shards.
    int64_t end_position;                          // The stream position of the next batch.
  };

  Loader(int64_t sample_count, int64_t batch_size, uint64_t seed, int thread_count,
         PrepareItem prepare_item, int64_t position, ChooseSample choose_sample = nullptr,
         Shard shard = {}, LoaderHooks hooks = {})
      : shuffled_indices_(sample_count),
        shard_sizes_(compute_shard_sizes(batch_size, shard.count)),
        seed_(seed),
        thread_count_(thread_count),
        prepare_item_(std::move(prepare_item)),
        choose_sample_(std::move(choose_sample)),
        shard_(std::move(shard)),
        hooks_(std::move(hooks)) {
    start_loading(position, shard_sizes_);
  }

  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { is_cancelled_ = true; }

  Batch load_next_batch() {
    Batch batch = wait_for_batch();
    replace_failed_samples(batch);
    start_loading(batch.end_position, shard_sizes_);
    return batch;
  }

 private:
  // Offsets of the `stream` argument of Random, so that shuffling and PrepareItem are independent.
  static constexpr uint64_t kShuffleStream = uint64_t{1} << 62;
  static constexpr uint64_t kItemStream = uint64_t{2} << 62;

  struct Task {
    int64_t position;
    int64_t index;
  };

  struct TaskResult {
    std::optional<Item> item;
    UnreadableFile failure;
  };

  bool is_stop_requested() const { return hooks_.stop != nullptr && *hooks_.stop; }

  void start_loading(int64_t position, const std::vector<int64_t>& requested_counts,
                     const std::vector<UnreadableFile>& replaced_files = {}) {
    prefetched_batch_ = std::async(std::launch::async, &Loader::load_items, this, position,
                                   requested_counts, replaced_files);
  }

  Batch wait_for_batch() {
    constexpr std::chrono::milliseconds kPollInterval{50};
    while (!is_stop_requested() &&
           prefetched_batch_.wait_for(kPollInterval) == std::future_status::timeout)
      continue;
    if (shard_.all_reduce_or(is_stop_requested())) throw LoaderStopped();
    return prefetched_batch_.get();
  }

  int64_t get_shuffled_index(int64_t position) {
    const int64_t epoch = position / std::ssize(shuffled_indices_);
    if (std::exchange(epoch_, epoch) != epoch)
      shuffled_indices_ =
          Random(seed_, kShuffleStream + epoch).sample_permutation(std::ssize(shuffled_indices_));
    return shuffled_indices_[position % std::ssize(shuffled_indices_)];
  }

  // Each shard loads `requested_counts[shard.index]` positions, after those of the lower shards.
  // The result has only this shard's unreadable files, and lacks one item for each.
  Batch load_items(int64_t position, const std::vector<int64_t>& requested_counts,
                   const std::vector<UnreadableFile>& replaced_files) {
    const auto counts = requested_counts.begin();
    Batch batch{{}, {}, std::accumulate(counts, requested_counts.end(), position)};
    const int64_t first_position = std::accumulate(counts, counts + shard_.index, position);
    int64_t offset = 0;
    const auto next_task = [&]() -> std::optional<Task> {
      if (offset == counts[shard_.index] || is_cancelled_ || is_stop_requested())
        return std::nullopt;
      Task task{first_position + offset, 0};
      if (hooks_.choose_replacement && !replaced_files.empty()) {
        task.index = hooks_.choose_replacement(replaced_files[offset].index, task.position);
      } else {
        task.index =
            choose_sample_ ? choose_sample_(task.position) : get_shuffled_index(task.position);
      }
      ++offset;
      return task;
    };
    const auto run_task = [&](const Task& task) -> TaskResult {
      try {
        return {prepare_item_(task.index, Random(seed_, kItemStream + task.position)), {}};
      } catch (const std::runtime_error& error) {
        return {std::nullopt, {task.index, error.what()}};
      }
    };
    const auto store_result = [&](TaskResult& result) {
      result.item ? batch.items.push_back(std::move(*result.item))
                  : batch.unreadable_files.push_back(result.failure);
    };
    parallel_map(thread_count_, next_task, run_task, store_result);
    return batch;
  }

  // Replaces unreadable files from the following positions, until every shard's batch is full. The
  // collective calls are on the caller's thread, so that a cancelled loader blocks no other shard.
  void replace_failed_samples(Batch& batch) {
    std::vector<UnreadableFile> local_failures = std::exchange(batch.unreadable_files, {});
    for (int64_t attempted_count = 0, consecutive_failure_count = 0;;) {
      std::vector<int64_t> missing_counts;
      for (const std::vector<UnreadableFile>& failures : shard_.all_gather(local_failures)) {
        missing_counts.push_back(std::ssize(failures));
        batch.unreadable_files.insert(batch.unreadable_files.end(), failures.begin(),
                                      failures.end());
      }
      const int64_t failure_count = std::reduce(missing_counts.begin(), missing_counts.end());
      if (failure_count == 0) return;
      if (hooks_.on_failures) hooks_.on_failures(local_failures);
      consecutive_failure_count = failure_count == std::exchange(attempted_count, failure_count)
                                      ? consecutive_failure_count + failure_count
                                      : 0;
      // A run of twice the sample count contains a whole epoch. With choose_sample_, finding the
      // readable files of a small data set can take more attempts.
      if (consecutive_failure_count >=
          2 * std::ssize(shuffled_indices_) + (choose_sample_ ? 1000 : 0)) {
        throw std::runtime_error("no image can be read; the last error was: " +
                                 batch.unreadable_files.back().reason);
      }
      start_loading(batch.end_position, missing_counts, local_failures);
      Batch replacements = wait_for_batch();
      for (Item& item : replacements.items) batch.items.push_back(std::move(item));
      local_failures = std::move(replacements.unreadable_files);
      batch.end_position = replacements.end_position;
    }
  }

  std::vector<int64_t> shuffled_indices_;
  int64_t epoch_ = -1;                // The epoch of `shuffled_indices_`.
  std::vector<int64_t> shard_sizes_;  // The local batch size of each shard.
  uint64_t seed_;
  int thread_count_;
  PrepareItem prepare_item_;
  ChooseSample choose_sample_;
  Shard shard_;
  LoaderHooks hooks_;
  std::atomic<bool> is_cancelled_ = false;  // Set when the prefetched batch is no longer needed.
  std::future<Batch> prefetched_batch_;     // Destroyed first, which joins its thread.
};

}  // namespace patchcraft
