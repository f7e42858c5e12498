// Finds one network's tensors in a weight file. The keys of a checkpoint and the prefixes of its
// tensor names are only conventions, so the search matches the names that the network expects.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "engine/weights/weight_index.h"

namespace patchcraft {

using NameSet = std::set<std::string, std::less<>>;

struct StateDictMatch {
  // Every tensor under the network's prefix, by its name without the prefix. Points into the index.
  std::map<std::string, const StoredTensor*> tensors;

  // The names of the same dict's tensors outside the prefix, such as a loss function's buffers.
  std::vector<std::string> outside_names;

  // A message for the user, set if the file also holds other weights for the network, such as a
  // moving average.
  std::string note;
};

// If `index` has several copies of the network, prefers a conventional key such as "state_dict".
// Throws std::runtime_error, listing the keys, if there is no copy or the choice is ambiguous.
StateDictMatch find_state_dict(const WeightIndex& index, const NameSet& expected_names);

// The first few names, quoted, shortened and escaped for a message.
std::string format_names(const std::vector<std::string>& names);

}  // namespace patchcraft
