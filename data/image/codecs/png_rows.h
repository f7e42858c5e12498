// Fast path for 8-bit RGB and RGBA PNG files, about twice as fast as libpng: libdeflate inflates
// all rows in one call, and the row filters are reversed for all channels of a pixel at once.
#pragma once

#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {

// The file must not be interlaced, and must have the pixel format of `image`. `chunks` starts at
// the first IDAT chunk. Returns false if the image is too large to buffer or the data are invalid;
// the caller then falls back to libpng, which reports the error.
bool read_png_rows(Bytes chunks, const DecodeLimits& limits, Image& image);

}  // namespace patchcraft::codecs
