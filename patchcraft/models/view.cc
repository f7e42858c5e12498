#include "patchcraft/models/view.h"

#include <algorithm>
#include <utility>

#include "data/image/distortions.h"

namespace patchcraft {

View make_view(Image input) {
  View view;
  view.inputs.push_back(std::move(input));
  return view;
}

Image remove_alpha_and_ensure_min_size(Image image, int64_t patch_size) {
  image = remove_alpha(std::move(image));
  if (std::min(image.width(), image.height()) >= patch_size) return image;
  return resize_image(image, patch_size, patch_size);
}

}  // namespace patchcraft
