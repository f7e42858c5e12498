// Samples the views that the network scores from a decoded image. Every command scores an image
// with preprocess_image() and then Scorer::score_views().
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "patchcraft/models/model.h"
#include "patchcraft/patchcraft.h"

namespace patchcraft {

// Selects the views with indices in [first_index, first_index + count). A view depends only on the
// pixels, the seed and its index.
struct ViewSelection {
  int count = 1;
  uint64_t seed = 0;
  int first_index = 0;
};

struct SampledViews {
  int64_t width = 0;  // Of the oriented image, to which `region` and the views' positions refer.
  int64_t height = 0;
  Orientation orientation = {};  // The one that was applied.
  Region region = {};
  std::vector<View> views = {};        // Empty if no opaque square is as large as a patch.
  std::string abstention_reason = {};  // Empty if the score is meaningful.
  ReasonCode abstention_code = ReasonCode::none;
};

// `image` has the pixels as stored, and `orientation` is that of its file.
SampledViews preprocess_image(const Image& image, Policy policy, const Model& model,
                              const ViewSelection& selection, const Orientation& orientation = {});

// Whether Policy::benchmark samples the same views from `image` as Policy::detection did for
// `sampled`.
bool do_policies_agree(const Image& image, const SampledViews& sampled, const ModelConfig& config);

}  // namespace patchcraft
