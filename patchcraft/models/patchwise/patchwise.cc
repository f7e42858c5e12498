#include "patchcraft/models/patchwise/patchwise.h"

#include <format>
#include <stdexcept>
#include <utility>

#include "patchcraft/models/paper/ablations.h"
#include "patchcraft/models/paper/srm.h"

namespace patchcraft {

std::unique_ptr<Architecture> make_patchwise_architecture(const ModelConfig& config) {
  if (config.ablation != "none") {
    throw std::invalid_argument(
        std::format("the ablation {:?} applies only to the paper's architecture (--recipe paper)",
                    config.ablation));
  }
  ViewLayout layout{
      .tile_size = config.patch_size,
      .inputs = {{"mosaic",
                  {"The patches, each scored alone",
                   "A view's logit is the mean of their logits."}}},
      .patch_caption = {"Random patches", "From the first view."},
      .fingerprint_caption = {"Fingerprint of each patch",
                              "Bright where the noise features are strongest. A bright border "
                              "comes from the zero padding of the patch, not from the image."}};

  // The lower limit of 0 rectifies the filter responses, so that their mean measures noise energy.
  Sequential noise_extractor =
      make_noise_extractor(make_srm_filters(), /*filter_tile_size=*/0, /*min_output=*/0);

  // Compared with the paper: fewer blocks at full resolution, where a block costs the most, and
  // more channels at low resolution.
  constexpr int64_t kFeatureCount = 2 * kPaperChannelCount;
  Sequential classifier;
  classifier
      .add("group2", make_conv_blocks(1))  // 64 x 64
      .add("pool2", AvgPool2d(kPaperPoolGeometry))
      .add("group3", make_conv_blocks(2))  // 32 x 32
      .add("pool3", AvgPool2d(kPaperPoolGeometry))
      .add("group4", make_conv_blocks(2, kPaperChannelCount, kFeatureCount))  // 16 x 16
      .add("pool4", AvgPool2d(kPaperPoolGeometry))
      .add("group5", make_conv_blocks(3, kFeatureCount, kFeatureCount));  // 8 x 8

  return std::make_unique<SingleMosaicArchitecture>(
      config, std::move(layout), std::move(noise_extractor), std::move(classifier), kFeatureCount);
}

}  // namespace patchcraft
