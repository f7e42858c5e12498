#include <algorithm>
#include <barrier>
#include <future>

#include "data/dataset/loader.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

// A sample index, and a random value that identifies its position in the stream.
using Item = std::pair<int64_t, uint64_t>;
using Batches = std::vector<Loader<Item>::Batch>;

constexpr int kStepCount = 12;

// Runs each shard on its own thread, and returns the batches of each.
std::vector<Batches> load_sharded_batches(int shard_count, int64_t sample_count, int64_t batch_size,
                                          uint64_t unreadable_mask) {
  const auto prepare = [&](int64_t index, Random random) {
    if ((unreadable_mask >> index) % 2 == 1) throw std::runtime_error("unreadable");
    return Item{index, random.generate_u64()};
  };
  std::barrier barrier(shard_count);
  std::vector<Shard::UnreadableFiles> failures_by_shard(shard_count);
  const auto run_shard = [&](int index) {
    const auto all_gather = [&](const Shard::UnreadableFiles& local_files) {
      failures_by_shard[index] = local_files;
      barrier.arrive_and_wait();
      std::vector<Shard::UnreadableFiles> gathered = failures_by_shard;
      barrier.arrive_and_wait();
      return gathered;
    };
    Loader<Item> loader(sample_count, batch_size, 3, 1, prepare, 0, nullptr,
                        {index, shard_count, all_gather});
    Batches batches;
    for (int step = 0; step < kStepCount; ++step) batches.push_back(loader.load_next_batch());
    return batches;
  };
  std::vector<std::future<Batches>> futures;
  for (int i = 0; i < shard_count; ++i)
    futures.push_back(std::async(std::launch::async, run_shard, i));
  std::vector<Batches> results;
  for (std::future<Batches>& shard : futures) results.push_back(shard.get());
  return results;
}

TEST_CASE("shards split one loader's batches without overlap, for any unreadable files") {
  Random random(0);
  for (int trial = 0; trial < 30; ++trial) {
    const auto shard_count = static_cast<int>(2 + random.sample_uniform_int(4));
    const int64_t sample_count = 2 + random.sample_uniform_int(30);
    const int64_t batch_size = shard_count + random.sample_uniform_int(12);
    const uint64_t unreadable_mask = trial % 3 == 0 ? 0 : random.generate_u64() << 1;
    const Batches expected =
        load_sharded_batches(1, sample_count, batch_size, unreadable_mask).front();
    const std::vector<Batches> shards =
        load_sharded_batches(shard_count, sample_count, batch_size, unreadable_mask);
    for (int step = 0; step < kStepCount; ++step) {
      std::vector<Item> items;
      for (int i = 0; i < shard_count; ++i) {
        const Loader<Item>::Batch& actual = shards[i][step];
        CHECK(std::ssize(actual.items) == (batch_size + shard_count - 1 - i) / shard_count);
        CHECK(actual.end_position == expected[step].end_position);
        CHECK(std::ranges::equal(actual.unreadable_files, expected[step].unreadable_files, {},
                                 &UnreadableFile::index, &UnreadableFile::index));
        items.insert(items.end(), actual.items.begin(), actual.items.end());
      }
      CHECK(std::ranges::is_permutation(items, expected[step].items));
    }
  }
}

TEST_CASE("all shards throw if no file can be read") {
  CHECK(get_error_message([] { load_sharded_batches(3, 5, 4, ~uint64_t{0}); }) ==
        Containing{"no image can be read"});
}

}  // namespace
}  // namespace patchcraft::tests
