// The HTML page of `detect --report`.
#pragma once

#include <string>
#include <vector>

#include "patchcraft/detection/detector.h"

namespace patchcraft {

struct GalleryEntry {
  std::string path;
  Detection detection;
  std::string thumbnail = {};  // The contents of a JPEG file, or empty.
};

// Lists the entries by descending logit, followed by those without a logit.
std::string render_gallery_page(std::vector<GalleryEntry> entries, const std::string& model_hash,
                                const DetectorOptions& options);

}  // namespace patchcraft
