// Labelled images, found in a directory or listed in a CSV file. docs/datasets.md has the layouts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/dataset/label_names.h"

namespace patchcraft {

// Both hashes are 0 until SplitHistory::compute_digest provides them.
struct FileDigest {
  uint64_t content_hash = 0;  // Of all the bytes. 0 for an empty, unreadable or special file.
  uint64_t status_hash = 0;   // Of the path and of stat's inode, size and timestamps.
};

struct Sample {
  std::string path;  // Relative to Dataset::root, or absolute.
  bool generated;    // The label: AI-generated or real.
  Split split;
  int32_t source = 0;       // An index into Dataset::sources.
  int32_t set = 0;          // An index into Dataset::sets.
  int32_t row_index = 0;    // The index in discovery order, before any sample was removed.
  int16_t class_depth = 0;  // The number of components of `path` above the class directory.

  // A real image that an earlier set also contains. This sample counts only in the metrics of its
  // own set, not in the totals.
  bool is_duplicate = false;

  FileDigest digest = {};
};

struct Dataset {
  std::string root;
  std::vector<Sample> samples = {};

  // The origins of images, such as a camera or a generator: the CSV column `source`, or else the
  // column `set`, or else the directory of the file.
  std::vector<std::string> sources = {""};

  // The groups of images for which metrics are reported separately: the CSV column `set`. "" means
  // not yet assigned.
  std::vector<std::string> sets = {""};

  // Messages for the user, such as the number of files that were skipped.
  std::vector<std::string> notes = {};

  int64_t size() const { return std::ssize(samples); }

  // The number of generated images if `generated` is true, or else of real images.
  int64_t count_class(bool generated) const;

  // The path of sample `index`, joined to `root`.
  std::string get_path(int64_t index) const;

  // The longest prefix of every Sample::path. It may end inside a path component.
  std::string_view find_common_prefix() const;

  // A hash of the relative paths and the labels, in order.
  uint64_t compute_fingerprint() const;
};

// The command-line options for reading a data set. An empty column name selects the default names.
struct DatasetOptions {
  ClassNames class_names = {};
  std::string path_column = {};
  std::string label_column = {};
  std::string split_column = {};
  std::string set_column = {};
  std::string source_column = {};

  // For a command with several CSV inputs: a file that lacks a named column uses the default names.
  bool allows_absent_columns = false;
};

// Lists the images without decoding them. Throws std::runtime_error if no image has a label, if
// labels are ambiguous or contradictory, or if unlabelled images may be a class of their own.
Dataset find_dataset(const std::string& directory_or_csv, const DatasetOptions& options = {});

// Maps each distinct string to its index in `names`, appending the strings that are new.
class StringInterner {
 public:
  explicit StringInterner(std::vector<std::string>& names) : names_(names) { names.clear(); }

  int32_t operator()(std::string_view name);

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string>& names_;
  std::unordered_map<std::string, int32_t, Hash, std::equal_to<>> indices_;
};

}  // namespace patchcraft
