// Partitions a data set by the splits that its directories or its CSV file specify.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset/dataset.h"

namespace patchcraft {

struct TrainingData {
  Dataset train;
  Dataset validation = {};
  Dataset unused = {};                  // Held out, but not used for validation.
  std::string validation_source = {};   // A description, for the user.
  std::vector<std::string> notes = {};  // Image counts, skipped files and warnings.
};

struct SplitRequest {
  std::string data;        // The value of --data.
  std::string validation;  // The value of --val, or "".
  double holdout_fraction;
  uint64_t seed;
  DatasetOptions dataset_options = {};
  bool uses_v1_rules = false;        // Selects the rules of data/dataset/version1.h.
  bool needs_validation = true;      // If false, the validation split may lack a class.
  bool is_holdout_explicit = false;  // The user gave `holdout_fraction`, so it must be met.
};

// Throws if `path` is a validation or test directory, or is inside one.
void check_not_held_out(const std::string& path);

// Applies the splits that directory names or CSV cells specify. The validation split is the first
// that exists of: `request.validation`, the data set's own, and a sibling validation directory.
// Otherwise it is empty. The training split has no sample that is marked as validation or test.
// Decodes no image.
TrainingData find_marked_splits(const SplitRequest& request);

// Moves the samples that match into a new data set, preserving the order in both.
template <typename Predicate>
Dataset extract_samples(Dataset& dataset, Predicate matches) {
  Dataset extracted{.root = dataset.root, .sources = dataset.sources, .sets = dataset.sets};
  std::erase_if(dataset.samples, [&](const Sample& sample) {
    const bool is_match = matches(sample);
    if (is_match) extracted.samples.push_back(sample);
    return is_match;
  });
  return extracted;
}

}  // namespace patchcraft
