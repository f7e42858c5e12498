#include "patchcraft/models/paper/ablations.h"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include "patchcraft/models/paper/smash.h"
#include "patchcraft/models/paper/srm.h"

namespace patchcraft {
namespace {

// Crops mosaic_size x mosaic_size pixels at `corner`. A smaller image is repeated periodically.
View make_crop_view(const Image& image, Position corner, const ModelConfig& config) {
  const auto find_origin = [&](int64_t x, int64_t y) {
    return Position{(corner.x + x) % image.width(), (corner.y + y) % image.height()};
  };
  View view = make_view(Image(config.mosaic_size, config.mosaic_size));
  Image& crop = view.inputs[0];
  for (int64_t y = 0; y < config.mosaic_size; ++y) {
    for (int64_t x = 0; x < config.mosaic_size; ++x)
      copy_patch(image, find_origin(x, y), 1, crop, {x, y});
  }

  // view.origins maps logits back to image positions. view.patches is needed because the detector
  // does not classify an image whose texture diversity is too low. For both, the crop is divided
  // into a grid of patches.
  std::vector<Position>& origins = view.origins.emplace_back();
  Image pixels(config.patch_size, config.patch_size);
  for (int64_t y = 0; y < config.mosaic_size; y += config.patch_size) {
    for (int64_t x = 0; x < config.mosaic_size; x += config.patch_size) {
      origins.push_back(find_origin(x, y));
      copy_patch(crop, {x, y}, config.patch_size, pixels, {0, 0});
      view.patches.push_back(
          {origins.back(), compute_texture_diversity(pixels.pixel(0), config.patch_size)});
    }
  }
  return view;
}

class CropArchitecture : public SingleMosaicArchitecture {
 public:
  using SingleMosaicArchitecture::SingleMosaicArchitecture;

  std::vector<View> sample_views(const Image& image,
                                 std::span<const Random> random_streams) const override {
    // The crop is at least 1 x 1, so that an empty image has no positions and yields no views.
    const PatchPositions positions(image,
                                   std::clamp<int64_t>(image.width(), 1, config().mosaic_size),
                                   std::clamp<int64_t>(image.height(), 1, config().mosaic_size));
    if (positions.size() == 0) return {};
    std::vector<View> views;
    for (Random random : random_streams)
      views.push_back(make_crop_view(image, positions.sample_uniform(random), config()));
    return views;
  }
};

template <typename Variant>
std::unique_ptr<Architecture> make_single_mosaic_architecture(const ModelConfig& config,
                                                              const char* input_title,
                                                              const char* patch_title) {
  ViewLayout layout{
      .tile_size = config.mosaic_size,
      .inputs = {{"mosaic", {input_title, "The input of the network."}}},
      .patch_caption = {patch_title, "From the first view."},
      .fingerprint_caption = {"Fingerprint", "Bright where the noise features are strongest."}};
  return std::make_unique<Variant>(config, std::move(layout),
                                   make_noise_extractor(make_srm_filters()),
                                   make_paper_classifier(), kPaperChannelCount);
}

}  // namespace

std::unique_ptr<Architecture> make_paper_architecture(const ModelConfig& config) {
  const auto make_two_mosaic_architecture = [&](const Tensor& filters,
                                                int64_t filter_tile_size = 0) {
    return std::make_unique<PaperArchitecture>(config,
                                               make_noise_extractor(filters, filter_tile_size));
  };
  if (config.ablation == "none") return make_two_mosaic_architecture(make_srm_filters());
  if (config.ablation == "no-boundary")
    return make_two_mosaic_architecture(make_srm_filters(), /*filter_tile_size=*/config.patch_size);
  if (config.ablation == "no-hpf") return make_two_mosaic_architecture(/*filters=*/{});
  if (config.ablation == "no-smash")
    return make_single_mosaic_architecture<CropArchitecture>(config, "Crop", "Crop");
  if (config.ablation == "no-contrast")
    return make_single_mosaic_architecture<SingleMosaicArchitecture>(config, "Mosaic",
                                                                     "Random patches");
  throw std::invalid_argument(std::format(
      "unknown ablation {:?}; expected none, no-smash, no-boundary, no-contrast or no-hpf",
      config.ablation));
}

std::vector<View> SingleMosaicArchitecture::sample_views(
    const Image& image, std::span<const Random> random_streams) const {
  const int64_t patch_size = config().patch_size;
  const PatchPositions positions(image, patch_size, patch_size);
  if (positions.size() == 0) return {};
  std::vector<View> views;
  for (const Random& random : random_streams) {
    View& view = views.emplace_back();
    view.patches =
        sample_patches(image, positions, patch_size, config().count_patches_per_mosaic(), random);
    append_mosaic(image, view.patches, config(), view);
  }
  return views;
}

Tensor SingleMosaicArchitecture::extract_features(const Context& context,
                                                  const std::vector<Tensor>& inputs) const {
  // Unless an observer needs the fingerprint, run the noise extractor and the classifier as one
  // Sequential: a fused op can then span both, and the fingerprint is never stored. forward() is
  // called directly because these containers are unnamed, so operator() would not report them.
  if (context.training || !context.observer) return backbone_.forward(context, inputs.at(0));
  Tensor fingerprint = backbone_[0].forward(context, inputs.at(0));
  context.observe("fingerprint", fingerprint);
  return backbone_[1].forward(context, std::move(fingerprint));
}

}  // namespace patchcraft
