// Finds the photograph, real or generated, in a screenshot, a letterbox or a frame, so that no
// patch is sampled from the background or the text around it.
#pragma once

#include "patchcraft/patchcraft.h"

namespace patchcraft {

// Returns the largest continuous-tone rectangle that straight edges separate from a uniform
// background, or the whole image if there is none. An object on a plain background or a landscape
// under a flat sky has no such edges. A smaller result is at least kMinImageSize wide and high.
Region find_content_region(const Image& image);

// `region` must be inside `image`.
Image crop_image(const Image& image, const Region& region);

}  // namespace patchcraft
