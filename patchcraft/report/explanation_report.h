// The outputs of `explain`: an HTML page, or a poster, which is one image with the same content.
#pragma once

#include <string>

#include "data/image/decode.h"
#include "patchcraft/detection/attribution.h"

namespace patchcraft {

inline constexpr int64_t kPosterWidth = 1020;

struct ExplainedFile {
  const std::string& path;
  const Image& image;
  const Model& model;
  const DetectorOptions& options;
  const Explanation& explanation;
  Orientation orientation = {};  // The one that explain_image() applied to `image`.
};

std::string render_explanation_page(const ExplainedFile& file);
Image render_explanation_poster(const ExplainedFile& file);

}  // namespace patchcraft
