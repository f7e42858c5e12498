#include "patchcraft/detection/preprocessing.h"

#include <algorithm>
#include <format>
#include <tuple>
#include <utility>

#include "data/image/distortions.h"
#include "data/image/small_images.h"
#include "patchcraft/detection/content_region.h"

namespace patchcraft {
namespace {

bool is_smaller_than_patch(const Image& image, const ModelConfig& config) {
  return std::min(image.width(), image.height()) < config.patch_size;
}

// Takes the third of each view's patches with the highest Patch::diversity. Returns whether
// neighbouring pixels in the median of these patches differ by less than 0.5 on average.
bool lacks_texture(const std::vector<View>& views, int64_t patch_size) {
  std::vector<int64_t> top_diversities;
  for (const View& view : views) {
    std::vector<int64_t> diversities;
    for (const Patch& patch : view.patches) diversities.push_back(patch.diversity);
    std::ranges::sort(diversities);
    top_diversities.insert(top_diversities.end(),
                           diversities.begin() + std::ssize(diversities) * 2 / 3,
                           diversities.end());
  }
  if (top_diversities.empty()) return false;  // The architecture does not measure diversity.
  std::ranges::sort(top_diversities);
  const int64_t twice_median = top_diversities[(top_diversities.size() - 1) / 2] +
                               top_diversities[top_diversities.size() / 2];
  return twice_median < count_diversity_terms(patch_size);
}

bool is_greyscale(const View& view) {
  constexpr int kTolerance = 2;  // Lossy compression adds a little chroma to a greyscale image.
  for (const Image& input : view.inputs) {
    const std::span<const uint8_t> rgb = input.bytes();
    for (size_t i = 0; i < rgb.size(); i += 3) {
      const auto [min_value, max_value] = std::minmax({rgb[i], rgb[i + 1], rgb[i + 2]});
      if (max_value - min_value > kTolerance) return false;
    }
  }
  return true;
}

std::pair<ReasonCode, std::string> find_abstention_reason(const Image& image,
                                                          const std::vector<View>& views,
                                                          const Model& model) {
  if (is_too_small(image.width(), image.height())) {
    return {ReasonCode::too_small,
            std::format("too small: the width or height is under {} pixels", kMinImageSize)};
  }
  if (!has_opaque_pixels(image, kMinImageSize * kMinImageSize)) {
    return {ReasonCode::too_transparent,
            std::format("too transparent: less opaque area than {0}x{0} pixels", kMinImageSize)};
  }
  if (views.empty())
    return {ReasonCode::too_transparent, "no opaque square is large enough for a patch"};
  if (lacks_texture(views, model.config().patch_size))
    return {ReasonCode::no_texture, "no texture: the image is nearly flat"};
  if (!model.is_validated_on_greyscale && std::ranges::all_of(views, is_greyscale))
    return {ReasonCode::greyscale, "greyscale: the model is not validated on such images"};
  return {ReasonCode::none, ""};
}

// Converts the positions in `view` from the coordinates of `region` to those of the image.
void translate_positions(View& view, const Region& region) {
  const auto translate_position = [&](Position& position) {
    position = {position.x + region.x, position.y + region.y};
  };
  for (Patch& patch : view.patches) translate_position(patch.position);
  for (std::vector<Position>& origins : view.origins)
    std::ranges::for_each(origins, translate_position);
}

SampledViews sample_content_region(const Image& upright, const Model& model,
                                   std::vector<Random>& random_streams) {
  SampledViews sampled{upright.width(), upright.height()};
  const Region whole{0, 0, upright.width(), upright.height()};
  sampled.region = find_content_region(upright);
  if (std::min(sampled.region.width, sampled.region.height) < model.config().patch_size)
    sampled.region = whole;
  const Image cropped = sampled.region == whole ? Image() : crop_image(upright, sampled.region);
  const Image& content = sampled.region == whole ? upright : cropped;
  sampled.views = model.network->sample_views(content, random_streams);
  for (View& view : sampled.views) translate_positions(view, sampled.region);
  std::tie(sampled.abstention_code, sampled.abstention_reason) =
      find_abstention_reason(content, sampled.views, model);
  return sampled;
}

}  // namespace

SampledViews preprocess_image(const Image& image, Policy policy, const Model& model,
                              const ViewSelection& selection, const Orientation& orientation) {
  std::vector<Random> random_streams;
  for (int i = 0; i < selection.count; ++i)
    random_streams.emplace_back(selection.seed, selection.first_index + i);

  if (policy == Policy::detection) {
    SampledViews sampled =
        orientation == Orientation{}
            ? sample_content_region(image, model, random_streams)
            : sample_content_region(apply_orientation(image, orientation), model, random_streams);
    sampled.orientation = orientation;
    return sampled;
  }

  const ModelConfig& config = model.config();
  SampledViews sampled{image.width(), image.height()};
  sampled.region = {0, 0, image.width(), image.height()};
  if (image.has_alpha() || is_smaller_than_patch(image, config)) {
    const Image prepared = remove_alpha_and_ensure_min_size(copy_image(image), config.patch_size);
    sampled.views = model.network->sample_views(prepared, random_streams);
  } else {
    sampled.views = model.network->sample_views(image, random_streams);
  }
  return sampled;
}

bool do_policies_agree(const Image& image, const SampledViews& sampled, const ModelConfig& config) {
  return sampled.orientation == Orientation{} &&
         sampled.region == Region{0, 0, image.width(), image.height()} &&
         !is_smaller_than_patch(image, config) &&
         has_opaque_pixels(image, image.width() * image.height());
}

}  // namespace patchcraft
