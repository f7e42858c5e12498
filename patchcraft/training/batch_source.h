// The sequence of a run's batches, and the image loading that all recipes share.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "data/dataset/class_monitor.h"
#include "data/dataset/dataset.h"
#include "data/dataset/loader.h"
#include "data/image/decode.h"
#include "patchcraft/training/examples.h"

namespace patchcraft {

struct LoadedBatch {
  Batch batch;                                   // This shard's examples.
  std::vector<UnreadableFile> unreadable_files;  // Of all shards.
  int64_t end_position;                          // A run that stops after this batch resumes here.
};

// Returns the next batch. A shard is the part of each batch that one MPI rank loads. All shards
// call this function together. It throws LoaderStopped once a stop is requested on any shard, and
// std::runtime_error if a class has no readable image left.
using BatchSource = std::function<LoadedBatch()>;

// The images that a batch source reads. This object must outlive the batch source.
struct TrainingImages {
  const Dataset& dataset;
  Shard shard = {};
  int thread_count = 1;
  int64_t max_pixels = kDefaultMaxPixels;
  const std::atomic<bool>* stop_requested = nullptr;

  // If false, a recipe that balances the classes replaces an unreadable file with an image of
  // either class.
  bool replaces_within_class = true;

  // Called on the loader's threads for each file that is corrupt but decodable.
  std::function<void(int64_t index)> on_damaged_file = [](int64_t /*index*/) {};

  LoaderHooks make_loader_hooks() const {
    const ClassMonitor monitor(dataset, "train", max_pixels);
    return {.on_failures = std::bind_front(&ClassMonitor::check_failures, monitor),
            .stop = stop_requested};
  }

  // Returns a Loader's PrepareItem: it decodes a sample, within one memory budget for all threads,
  // and returns transform(image, generated, random).
  template <typename Transform>
  auto make_sample_reader(Transform transform) const {
    return
        [this, transform, budget = std::make_shared<MemoryBudget>()](int64_t index, Random random) {
          MemoryBudget::Reservation reservation(*budget);
          DecodedImage decoded = read_image(dataset.get_path(index), {max_pixels, &reservation});
          if (decoded.is_damaged) on_damaged_file(index);
          return transform(std::move(decoded.image), dataset.samples[index].generated, random);
        };
  }
};

}  // namespace patchcraft
