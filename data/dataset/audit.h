// Decodes every image of a data set, and finds the defects that bias results on it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/dataset/dataset.h"
#include "data/dataset/shortcuts.h"

namespace patchcraft {

// A group of samples that show the same image.
struct Duplicates {
  std::vector<int64_t> sample_indices;
  bool is_identical;  // If false, the images are only similar.
  bool spans_splits = false;
  bool has_both_labels = false;
};

struct Audit {
  std::map<int64_t, std::string> errors;                 // Of unreadable files, by sample index.
  std::map<int64_t, std::string> damage_notes;           // Of damaged files, by sample index.
  std::map<Split, std::array<int64_t, 2>> class_counts;  // Of readable images: real, generated.
  std::vector<Duplicates> duplicates;                    // Those that span splits are first.
  std::vector<Shortcut> shortcuts;
  std::vector<std::string> warnings;
};

// Calls on_image() after each file. The calls are serialized.
Audit audit_dataset(const Dataset& data, int64_t max_pixels, int thread_count,
                    const std::function<void()>& on_image);

}  // namespace patchcraft
