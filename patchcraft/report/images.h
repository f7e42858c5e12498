// Preview images, and their HTML elements.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/image/image.h"

namespace patchcraft::report {

// Returns an RGB image whose larger dimension is `size`. Transparent pixels become light grey.
Image resize_to_fit(const Image& image, int64_t size);

// Returns a small JPEG file of `image`, with the orientation that the file at `path` specifies.
std::string make_thumbnail(const Image& image, const std::string& path);

// Returns an <img> element with the contents of a JPEG or PNG file as a data URL.
std::string render_inline_image(std::string_view file_bytes, std::string_view description);

struct Card {
  std::string thumbnail;  // Empty if there is none.
  std::string headline;
  std::string css_class;  // Of the headline.
  std::string path;
  std::string detail = {};
};

// Returns an item for render_grid() with the CSS class "cards".
std::string render_card(const Card& content);

}  // namespace patchcraft::report
