// The figures of an explanation, which its HTML page and its poster share.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "data/image/file_header.h"
#include "patchcraft/detection/attribution.h"

namespace patchcraft::report {

using Colour = std::array<uint8_t, 3>;

inline constexpr Colour kBlue = {0, 114, 178};   // "Real", and the first of two inputs.
inline constexpr Colour kOrange = {213, 94, 0};  // "Generated", and the second input.
inline constexpr Colour kWhite = {255, 255, 255};

// The rectangle is clipped to the image.
void fill_rectangle(Image& image, Position corner, int64_t width, int64_t height,
                    const Colour& colour);

struct Panel {
  Image image;
  Caption caption;
};

struct Panels {
  std::vector<Panel> image_panels;  // Patch outlines and attribution map, in EXIF orientation.
  std::vector<Panel> input_panels;  // The network inputs and Explanation::fingerprint.
};

// `size` is the larger dimension of each image panel. Without a logit, the only panel is the image.
Panels draw_panels(const Image& image, const Orientation& orientation,
                   const Explanation& explanation, const Model& model, int64_t size);

}  // namespace patchcraft::report
