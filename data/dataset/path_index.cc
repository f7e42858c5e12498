#include "data/dataset/path_index.h"

#include <algorithm>
#include <filesystem>

namespace patchcraft {

PathIndex::PathIndex(const Dataset& data) {
  const std::filesystem::path directory = std::filesystem::current_path();
  for (int64_t i = 0; i < data.size(); ++i) {
    if (!relative_paths_.emplace(data.samples[i].path, i).second) continue;
    const std::string path = (directory / data.get_path(i)).lexically_normal();
    reversed_paths_.emplace_back(std::string(path.rbegin(), path.rend()), i);
  }
  std::ranges::sort(reversed_paths_);
}

std::optional<int64_t> PathIndex::find_sample(std::string_view path) const {
  while (path.starts_with("../")) path.remove_prefix(3);
  std::string key(path.rbegin(), path.rend());
  if (!key.ends_with('/')) key += '/';
  const auto first = std::ranges::lower_bound(reversed_paths_, std::pair(key, int64_t{0}));
  const auto matches = [&](auto entry) {
    return entry != reversed_paths_.end() && entry->first.starts_with(key);
  };
  if (matches(first) && !matches(first + 1)) return first->second;
  for (size_t separator = 0; separator != path.npos; path.remove_prefix(separator + 1)) {
    if (const auto entry = relative_paths_.find(path); entry != relative_paths_.end())
      return entry->second;
    separator = path.find('/');
  }
  return std::nullopt;
}

}  // namespace patchcraft
