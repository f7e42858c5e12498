// Selects the images to evaluate, and groups them into sets (one result row each) and, within a
// set, by the image generator that made them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset/dataset.h"

namespace patchcraft {

// Keeps one split: "train", "val", "test", "all", or "auto", which removes the training images if
// there is a validation or test split. Adds a note on the removed images, and throws if none
// remain.
void keep_split(Dataset& data, const std::string& split_name);

// Whether `name` is reserved for a summary row.
inline bool is_summary_name(std::string_view name) {
  return name == "all" || name == "mean" || name == "mean16";
}

// Assigns a set to each image that has none. Of the directories between the images' common prefix
// and the class directory (such as 0_real), the set is the first that names a set of the paper's
// benchmark, or else the outermost. A benchmark set becomes one source, unless a CSV column names
// its sources.
void assign_set_names(Dataset& data);

// Ranking a generator against shared real images costs one pass over those images, so the number of
// generators is limited.
inline constexpr size_t kMaxGeneratorCount = 256;

// Maps a generator's name to the indices of its sources.
using Generators = std::map<std::string, std::set<int32_t>>;

// The generators inside each set, as in fake/sdxl/ and fake/flux/. Empty for a set with only one
// generator, or whose generated sources are subjects that its real images also have (real/cat and
// fake/cat).
std::vector<Generators> find_generators(const Dataset& data);

}  // namespace patchcraft
