#include "patchcraft/training/image_scanner.h"

#include <optional>
#include <utility>

#include "base/files.h"
#include "data/dataset/duplicates.h"
#include "data/dataset/holdout.h"
#include "engine/distributed/sharded_map.h"

namespace patchcraft {
namespace {

// Calls consume(index, transform(index)) for each sample in order. If the scanner is collective,
// only rank 0 calls `consume`.
template <typename Transform, typename Consume>
void map_samples(const ImageScanner& scanner, const Dataset& dataset, const char* activity,
                 const Transform& transform, const Consume& consume) {
  if (scanner.is_collective)
    distributed::check_equal_on_all_ranks("images", std::to_string(dataset.compute_fingerprint()));
  int64_t next_index = 0;
  int64_t done_count = 0;
  const auto get_next_index = [&]() -> std::optional<int64_t> {
    if (next_index == dataset.size()) return std::nullopt;
    return next_index++;
  };
  const auto consume_result = [&](const auto& result) {
    consume(done_count++, result);
    if (done_count % 64 == 0) scanner.on_progress(activity, done_count, dataset.size());
  };
  if (scanner.is_collective) {
    distributed::sharded_map(scanner.thread_count, get_next_index, transform, consume_result);
  } else {
    parallel_map(scanner.thread_count, get_next_index, transform, consume_result);
  }
}

}  // namespace

void ImageScanner::compute_digests(Dataset& dataset, const SplitHistory& history) const {
  std::vector<FileDigest> digests;
  map_samples(
      *this, dataset, "hashing",
      [&](int64_t index) { return history.compute_digest(dataset, index); },
      [&](int64_t /*index*/, const FileDigest& digest) { digests.push_back(digest); });
  if (is_collective) digests = distributed::broadcast(std::move(digests));
  for (int64_t index = 0; index < dataset.size(); ++index)
    dataset.samples[index].digest = digests[index];
}

std::vector<int64_t> ImageScanner::group_near_duplicates(const Dataset& dataset) const {
  MemoryBudget budget;
  const auto compute_fingerprint = [&](int64_t index) -> std::optional<ImageFingerprint> {
    if (dataset.samples[index].digest.content_hash == 0) return std::nullopt;
    const auto fingerprint = catch_file_error([&] {
      MemoryBudget::Reservation reservation(budget);
      return ImageFingerprint(
          read_image(dataset.get_path(index), {max_pixels, &reservation}).image);
    });
    return fingerprint ? std::optional(*fingerprint) : std::nullopt;
  };
  std::vector<int64_t> group_ids(dataset.size(), kUnreadableGroup);
  std::vector<ImageFingerprint> fingerprints;
  std::vector<int64_t> sample_indices;  // Of each entry of `fingerprints`.
  map_samples(*this, dataset, "comparing", compute_fingerprint,
              [&](int64_t index, const std::optional<ImageFingerprint>& fingerprint) {
                if (!fingerprint) return;
                fingerprints.push_back(*fingerprint);
                sample_indices.push_back(group_ids[index] = index);
              });
  for (const DuplicateGroup& group : find_duplicates(fingerprints, kNearDuplicateTolerance)) {
    for (const int64_t member : group.members)
      group_ids[sample_indices[member]] = sample_indices[group.members.front()];
  }
  return is_collective ? distributed::broadcast(std::move(group_ids)) : group_ids;
}

}  // namespace patchcraft
