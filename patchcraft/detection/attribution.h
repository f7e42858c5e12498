// Attributes a logit to regions of the image.
//
// A view's logit is the mean of its cell logits (Architecture::compute_cell_logits: one per cell of
// a uniform grid), so it is exactly a sum of one contribution per slot, which is a patch's position
// in the mosaic grid. With several mosaics, the patches in the same slot get equal parts of its
// contribution.
#pragma once

#include <cstdint>
#include <vector>

#include "patchcraft/detection/detector.h"

namespace patchcraft {

// Returns one contribution per patch slot, in row-major order. They sum to the mean of
// `cell_logits` [rows, columns]. A cell that overlaps several slots is divided by area.
std::vector<double> compute_slot_contributions(const Tensor& cell_logits,
                                               const ModelConfig& config);

struct PatchContribution {
  Position position;
  double contribution;
};

struct Explanation {
  Detection detection;  // Equal to the result of Detector::detect().
  std::vector<double> view_logits = {};

  // The remaining members are empty if the detection has no logit.
  View first_view = {};

  // The root mean square over the channels of the first view's "fingerprint" output, for each pixel
  // of a mosaic in row-major order. Empty if the architecture has no such output.
  std::vector<float> fingerprint = {};

  // The patches of `map_view_count` views. The contributions sum to `map_logit`, the mean logit of
  // those views.
  std::vector<PatchContribution> contributions = {};
  int map_view_count = 0;
  double map_logit = 0;
};

// The verdict uses the first options.views views, and the attribution map uses the first
// `map_view_count`. The policy is Policy::detection, so positions refer to the oriented image.
Explanation explain_image(const Image& image, const Model& model, const DetectorOptions& options,
                          int map_view_count, const Orientation& orientation = {});

// The contributions, accumulated on a uniform grid over the image.
struct AttributionMap {
  int64_t column_count;
  int64_t row_count;
  std::vector<double> contributions;  // Sums to Explanation::map_logit.
  std::vector<double> coverage;       // Each cell's fraction of the total patch area; sums to 1.

  // Returns the logit that the image would have if every cell were like this one, or 0 if no patch
  // overlaps the cell.
  double get_local_logit(int64_t cell_index) const {
    return coverage[cell_index] > 0 ? contributions[cell_index] / coverage[cell_index] : 0;
  }
};

AttributionMap compute_attribution_map(const Explanation& explanation, int64_t patch_size,
                                       int64_t column_count, int64_t row_count);

}  // namespace patchcraft
