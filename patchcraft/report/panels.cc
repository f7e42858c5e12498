#include "patchcraft/report/panels.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include "data/image/distortions.h"
#include "patchcraft/report/images.h"

namespace patchcraft::report {
namespace {

Colour blend_colours(const Colour& start, const Colour& end, double fraction) {
  Colour colour;
  for (int c = 0; c < 3; ++c)
    colour[c] = std::lround(std::lerp(start[c], end[c], std::clamp(fraction, 0.0, 1.0)));
  return colour;
}

template <typename T>
T compute_percentile(std::vector<T> values, int percent) {
  const auto nth = values.begin() + (std::ssize(values) - 1) * percent / 100;
  std::ranges::nth_element(values, nth);
  return *nth;
}

void draw_square_outline(Image& image, Position corner, int64_t size, int64_t line_width,
                         const Colour& colour) {
  for (const int64_t offset : {int64_t{0}, size - line_width}) {
    fill_rectangle(image, {corner.x, corner.y + offset}, size, line_width, colour);
    fill_rectangle(image, {corner.x + offset, corner.y}, line_width, size, colour);
  }
}

// Outlines the first view's patches on a faded copy of `preview`, the resized source image.
Image draw_patch_outlines(const Image& preview, const Explanation& explanation,
                          int64_t patch_size) {
  constexpr Colour kDarkGrey = {30, 30, 30};
  Image canvas = copy_image(preview);
  for (uint8_t& byte : canvas.bytes()) byte = 85 + byte * 2 / 3;
  const Detection& source = explanation.detection;
  const int64_t line_width = std::max(preview.width(), preview.height()) > 600 ? 4 : 2;
  const int64_t size = std::max(patch_size * preview.width() / source.width, 3 * line_width);
  const std::vector<std::vector<Position>>& origins = explanation.first_view.origins;
  // The first pass draws a white halo, one pixel wide, around every outline.
  for (const int64_t halo_width : {1, 0}) {
    for (size_t patch_index = 0; patch_index < origins.front().size(); ++patch_index) {
      for (size_t input_index = 0; input_index < origins.size(); ++input_index) {
        const auto [x, y] = origins[input_index][patch_index];
        const Colour colour = origins.size() == 1 ? kDarkGrey : input_index == 0 ? kBlue : kOrange;
        draw_square_outline(canvas,
                            {x * preview.width() / source.width - halo_width,
                             y * preview.height() / source.height - halo_width},
                            size + 2 * halo_width, line_width, halo_width > 0 ? kWhite : colour);
      }
    }
  }
  return canvas;
}

// Tints a light greyscale copy of `preview` by each cell's margin: its local logit minus the
// neutral logit, at which the calibrated probability is 0.5.
Panel draw_attribution_panel(const Image& preview, const Explanation& explanation,
                             const Model& model) {
  const int64_t patch_size = model.config().patch_size;
  const Calibration calibration = model.calibration.value_or(Calibration{});
  const double neutral_logit = calibration.scale > 0 && calibration.offset != 0
                                   ? -calibration.offset / calibration.scale
                                   : 0;
  // A cell is half a patch wide, unless that gives over 96 cells per row or under 2 patches per
  // cell.
  const double width = explanation.detection.width;
  const double height = explanation.detection.height;
  const Region& region = explanation.detection.region;
  const auto sampled_area = static_cast<double>(region.width * region.height);
  const auto patch_count = static_cast<double>(explanation.contributions.size());
  const double cell_size = std::max(
      {patch_size / 2.0, std::max(width, height) / 96, std::sqrt(2 * sampled_area / patch_count)});
  const AttributionMap map = compute_attribution_map(
      explanation, patch_size, std::ceil(width / cell_size), std::ceil(height / cell_size));

  std::vector<double> margins(map.coverage.size());  // Zero for a cell without patches.
  std::vector<double> magnitudes;
  for (int64_t i = 0; i < std::ssize(margins); ++i) {
    if (map.coverage[i] <= 0) continue;
    margins[i] = map.get_local_logit(i) - neutral_logit;
    magnitudes.push_back(std::abs(margins[i]));
  }
  const double saturation_margin = std::max(std::ceil(compute_percentile(magnitudes, 95)), 2.0);
  Image tints(map.column_count, map.row_count);
  for (int64_t i = 0; i < std::ssize(margins); ++i) {
    std::ranges::copy(blend_colours(kWhite, margins[i] > 0 ? kOrange : kBlue,
                                    std::abs(margins[i]) / saturation_margin),
                      tints.pixel(0, i));
  }

  Image canvas = resize_image(tints, preview.width(), preview.height());
  for (size_t i = 0; i < canvas.bytes().size(); ++i) {
    const uint8_t* rgb = &preview.bytes()[i / 3 * 3];
    const int brightness = 153 + (rgb[0] + 2 * rgb[1] + rgb[2]) / 10;  // In [153, 255].
    canvas.bytes()[i] = canvas.bytes()[i] * brightness / 255;
  }
  return {
      std::move(canvas),
      {"Evidence: orange generated, blue real",
       std::format(
           "Grey is a probability of 0.5 (a logit of {:.2g}) or no patch, and full colour is a "
           "logit difference of {:g} or more. The contributions of {} views add up to their "
           "mean logit, {:+.2f}.",
           neutral_logit, saturation_margin, explanation.map_view_count, explanation.map_logit)}};
}

// The colour map runs from dark violet at zero, through red, to yellow at the 99th percentile.
Image draw_fingerprint(const std::vector<float>& magnitudes, int64_t size) {
  constexpr Colour kViolet = {12, 8, 48};
  constexpr Colour kRed = {190, 55, 85};
  constexpr Colour kYellow = {252, 245, 170};
  const double max_magnitude = std::max<double>(compute_percentile(magnitudes, 99), 1e-6);
  Image image(size, size);
  for (int64_t i = 0; i < size * size; ++i) {
    const double level = 2 * magnitudes[i] / max_magnitude;
    std::ranges::copy(
        level < 1 ? blend_colours(kViolet, kRed, level) : blend_colours(kRed, kYellow, level - 1),
        image.pixel(0, i));
  }
  return image;
}

}  // namespace

void fill_rectangle(Image& image, Position corner, int64_t width, int64_t height,
                    const Colour& colour) {
  const int64_t right = std::min(corner.x + width, image.width());
  const int64_t bottom = std::min(corner.y + height, image.height());
  for (int64_t y = std::max<int64_t>(corner.y, 0); y < bottom; ++y) {
    for (int64_t x = std::max<int64_t>(corner.x, 0); x < right; ++x)
      std::ranges::copy(colour, image.pixel(y, x));
  }
}

Panels draw_panels(const Image& image, const Orientation& orientation,
                   const Explanation& explanation, const Model& model, int64_t size) {
  const ViewLayout& layout = model.network->get_view_layout();
  const Image preview = apply_orientation(resize_to_fit(image, size), orientation);
  Panels panels;
  if (explanation.contributions.empty()) {
    panels.image_panels.push_back({copy_image(preview), {"The image", "It has no score."}});
  } else {
    panels.image_panels.push_back(
        {draw_patch_outlines(preview, explanation, model.config().patch_size),
         layout.patch_caption});
    panels.image_panels.push_back(draw_attribution_panel(preview, explanation, model));
  }

  const std::vector<Image>& inputs = explanation.first_view.inputs;
  for (size_t i = 0; i < inputs.size(); ++i)
    panels.input_panels.push_back({copy_image(inputs[i]), layout.inputs[i].caption});
  if (!explanation.fingerprint.empty()) {
    panels.input_panels.push_back(
        {draw_fingerprint(explanation.fingerprint, model.config().mosaic_size),
         layout.fingerprint_caption});
  }
  return panels;
}

}  // namespace patchcraft::report
