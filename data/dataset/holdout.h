// Selects the holdout: the images that are withheld from training for validation. A group of
// near-duplicates is held out as a whole, so that no image leaks between the splits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset/dataset.h"
#include "data/dataset/split_record.h"

namespace patchcraft {

// The group ID of an unreadable image.
inline constexpr int64_t kUnreadableGroup = -1;

// Returns whether each sample is held out. `group_ids` gives each sample's group. The holdout is as
// close to `fraction` of each class as whole groups allow, and leaves an image of each class for
// training. It has no unreadable image, and no group with a training image of `history`. It depends
// on the images' content hashes and on `seed`, not on their paths.
std::vector<bool> select_holdout(const Dataset& dataset, std::span<const int64_t> group_ids,
                                 const SplitHistory& history, double fraction, uint64_t seed);

}  // namespace patchcraft
