// Derives classes and splits from directory paths. docs/datasets.md has the rules.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset/label_names.h"

namespace patchcraft {

// What the path of a directory implies for the images directly in it.
struct DirectoryLabels {
  std::optional<bool> generated = {};
  Split split = Split::unmarked;
  int16_t class_depth = 0;    // The number of path components above the class directory.
  bool is_decisive = false;   // The label is reliable enough to contradict a label column.
  bool is_ambiguous = false;  // The path names both classes. `generated` is then empty.
  bool is_inherited = false;  // The label is that of a directory that contains all the images.
  bool may_be_class = false;  // In or below an unlabelled sibling of a class directory.
  bool is_excluded = false;   // Matches --ignore, or is a cache directory among images.
};

// Labels all the `directories` of a data set together, because a name's meaning depends on its
// siblings. Each is a result of get_directory, absolute or relative to `root`.
std::vector<DirectoryLabels> label_directories(std::span<const std::string> directories,
                                               const std::string& root, const ClassNames& names);

// Returns `path` up to and including its last separator, which is a slash or a backslash.
std::string_view get_directory(std::string_view path);

// Returns the first sibling of `directory`, in name order, whose name matches, or an empty path.
std::filesystem::path find_sibling_directory(
    const std::filesystem::path& directory,
    const std::function<bool(const std::string& name)>& matches);

// Returns Split::validation or Split::test if `directory` has such a name, or if an ancestor does
// and has a training directory as a sibling; otherwise Split::unmarked. An ancestor's name alone is
// insufficient: it may be the home directory of a user named test.
Split find_enclosing_split(const std::string& directory);

}  // namespace patchcraft
