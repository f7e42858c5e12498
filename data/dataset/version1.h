// The discovery and split rules of the runs that wrote version 1 checkpoints. They are frozen, so
// that such a run resumes with the same images, labels, splits and sources.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/dataset/splits.h"

namespace patchcraft {

Dataset find_dataset_v1(const std::string& directory_or_csv);

// Recognizes only train, training, val, valid, validation, test and testing.
Split parse_split_v1(std::string_view name);

// Completes a result of find_marked_splits. If it has no validation images, selects a holdout by
// path. Then removes the training files that have the inode of a validation file.
void complete_split_v1(TrainingData& data, const SplitRequest& request, int64_t max_pixels);

}  // namespace patchcraft
