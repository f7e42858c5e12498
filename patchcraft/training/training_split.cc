#include "patchcraft/training/training_split.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>
#include <unordered_set>

#include "base/text.h"
#include "data/dataset/class_monitor.h"
#include "data/dataset/holdout.h"
#include "data/dataset/shortcuts.h"
#include "data/dataset/version1.h"

namespace patchcraft {
namespace {

void check_readable(const Dataset& dataset, const char* purpose, const ImageScanner& scanner) {
  ClassMonitor monitor(dataset, purpose, scanner.max_pixels);
  for (const bool generated : {false, true}) monitor.check_class(generated);
}

void check_class_counts(const Dataset& dataset, const char* purpose, std::string_view cause) {
  for (const bool generated : {false, true}) {
    if (dataset.count_class(generated) > 0) continue;
    throw std::runtime_error(std::format("there are no {} images to {} on: {}",
                                         get_class_name(generated), purpose, cause));
  }
}

void remove_held_out_copies(TrainingData& data) {
  std::unordered_set<uint64_t> held_out_hashes;
  for (const Dataset* subset : {&data.validation, &data.unused}) {
    for (const Sample& sample : subset->samples) held_out_hashes.insert(sample.digest.content_hash);
  }
  held_out_hashes.erase(0);
  const Dataset copies = extract_samples(data.train, [&](const Sample& sample) {
    return held_out_hashes.contains(sample.digest.content_hash);
  });
  if (copies.size() == 0) return;
  const std::string description =
      std::format("{} training images are validation or test images too, such as {}", copies.size(),
                  escape_for_terminal(copies.get_path(0)));
  check_class_counts(data.train, "train", description);
  data.notes.push_back(description + "; they are not trained on");
}

void remove_trained_validation_images(TrainingData& data, const SplitHistory& history) {
  const Dataset trained = extract_samples(data.validation, [&](const Sample& sample) {
    return history.get_split(sample) == Split::train;
  });
  if (trained.size() == 0) return;
  data.unused.samples.append_range(trained.samples);
  data.notes.push_back(std::format(
      "left out {} validation images that the initial model was trained on", trained.size()));
}

// The initial model's training images cannot be held out, which may make the fraction unattainable.
void check_holdout_size(const TrainingData& data, double fraction) {
  constexpr double kRelativeTolerance = 0.1;  // Near-duplicates are held out in whole groups.
  double expected_size = 0;
  for (const bool generated : {false, true}) {
    const int64_t count =
        data.train.count_class(generated) + data.validation.count_class(generated);
    expected_size += std::max(1.0, std::round(fraction * static_cast<double>(count)));
  }
  const auto size = static_cast<double>(data.validation.size());
  if (std::abs(size - expected_size) <= kRelativeTolerance * expected_size) return;
  throw std::runtime_error(std::format(
      "--holdout {} needs {} validation images, but the holdout has {}: it reuses that of the "
      "--init model, whose training images are never validated on; omit --holdout, or pass --val",
      fraction, expected_size, size));
}

void extract_holdout(TrainingData& data, const SplitRequest& request, const ImageScanner& scanner,
                     const SplitHistory& history) {
  const bool has_trained_image = std::ranges::any_of(data.train.samples, [&](const Sample& sample) {
    return history.get_split(sample) == Split::train;
  });
  const bool has_new_image = std::ranges::any_of(data.train.samples, [&](const Sample& sample) {
    return sample.digest.content_hash != 0 && history.get_split(sample) == Split::unmarked;
  });
  if (has_trained_image && !has_new_image) {
    data.validation = extract_samples(
        data.train, [&](const Sample& sample) { return history.get_split(sample) > Split::train; });
    data.validation_source = "the initial model's holdout";
  } else {
    const std::vector<bool> is_held_out =
        select_holdout(data.train, scanner.group_near_duplicates(data.train), history,
                       request.holdout_fraction, request.seed);
    data.validation = extract_samples(
        data.train,
        [&, index = 0](const Sample& /*sample*/) mutable -> bool { return is_held_out[index++]; });
  }
  if (has_trained_image && request.is_holdout_explicit)
    check_holdout_size(data, request.holdout_fraction);
}

}  // namespace

TrainingData split_for_training(const SplitRequest& request, const ImageScanner& scanner,
                                const SplitHistory& history) {
  TrainingData data = find_marked_splits(request);
  check_class_counts(
      data.train, "train",
      "both classes are needed, and what is marked as val or test is never trained on");
  check_readable(data.train, "train", scanner);
  const bool needs_holdout = data.validation.size() == 0;
  if (request.uses_v1_rules) {
    complete_split_v1(data, request, scanner.max_pixels);
  } else {
    for (Dataset* subset : {&data.train, &data.validation, &data.unused})
      scanner.compute_digests(*subset, history);
    data.notes.append_range(history.warnings);
    remove_held_out_copies(data);
    needs_holdout ? extract_holdout(data, request, scanner, history)
                  : remove_trained_validation_images(data, history);
  }
  check_readable(data.train, "train", scanner);
  if (request.needs_validation) {
    check_class_counts(
        data.validation, "validate",
        std::format(
            "{}{}; pass {}--val",
            needs_holdout ? "a holdout needs two images of each class that are not near-duplicates"
                          : "both classes are needed",
            history.is_empty() ? "" : ", and the model's earlier training images do not count",
            needs_holdout ? "" : "another "));
    check_readable(data.validation, "validate", scanner);
  }
  describe_split(data, request);
  return data;
}

SplitFile record_split(const TrainingData& data) {
  std::vector<SplitRow> rows;
  append_rows(data.train, Split::train, rows);
  append_rows(data.validation, Split::validation, rows);
  append_rows(data.unused, Split::test, rows);
  return serialize_split(rows);
}

void describe_split(TrainingData& data, const SplitRequest& request) {
  const auto describe_subset = [&](const char* purpose, const Dataset& subset,
                                   const std::string& origin) {
    data.notes.push_back(std::format("{} on {} real and {} generated images from {}", purpose,
                                     subset.count_class(false), subset.count_class(true), origin));
  };
  describe_subset("training", data.train, escape_for_terminal(request.data));
  describe_subset("validating", data.validation, data.validation_source);
  if (std::string warning = find_dataset_bias_warnings(data.train); !warning.empty())
    data.notes.push_back(std::move(warning));
}

}  // namespace patchcraft
