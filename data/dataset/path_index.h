// Finds the sample that a path in another program's output refers to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "data/dataset/dataset.h"

namespace patchcraft {

// The program that wrote a path may have run in another directory or on another machine, so paths
// are matched by their trailing components. `data` must outlive the index.
class PathIndex {
 public:
  explicit PathIndex(const Dataset& data);

  // Returns the only sample whose absolute path ends with `path`, or else the sample with the
  // longest Sample::path that `path` ends with.
  std::optional<int64_t> find_sample(std::string_view path) const;

 private:
  std::vector<std::pair<std::string, int64_t>> reversed_paths_;  // Absolute, and sorted.
  std::unordered_map<std::string_view, int64_t> relative_paths_;
};

}  // namespace patchcraft
