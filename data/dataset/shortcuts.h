// Finds shortcuts: properties of the file, rather than of the image content, that predict the
// label. A detector that is trained or tested on such data can score well without detecting
// anything.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/dataset/dataset.h"
#include "data/image/file_header.h"

namespace patchcraft {

struct LabelledHeader {
  FileHeader header;
  bool generated;
};

struct Shortcut {
  std::string property;                 // "file format", "JPEG quality" or "image size".
  int64_t image_count;                  // The number of images that have the property.
  double accuracy;                      // Balanced accuracy, at least 0.5.
  bool is_significant;                  // At least 65 %, and 2.5 standard deviations above chance.
  std::string most_frequent_values[2];  // Real, generated. For example "jpeg (93 %)".
};

// Classifies each image by the label that is more likely, among the other images, for its value of
// the property. A property is omitted unless each class has two images with it.
std::vector<Shortcut> find_shortcuts(std::span<const LabelledHeader> files);

// Returns one line, or "" if no shortcut is significant.
std::string format_shortcut_warning(const std::vector<Shortcut>& shortcuts);

// Returns a warning if many of the images are too small to score, or else "".
std::string format_image_size_warning(std::span<const LabelledHeader> files);

// Returns the image size warning and the shortcut warning, one per line, or "" if neither applies.
// Reads only the headers of a random sample of the files.
std::string find_dataset_bias_warnings(const Dataset& data);

}  // namespace patchcraft
