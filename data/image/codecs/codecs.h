// One decoder per format, each a thin wrapper of that format's library. They throw
// std::runtime_error with the cause; decode.cc adds the name of the format.
//
// libjpeg and libpng report errors through a callback that must not return. These callbacks throw
// through the libraries' stack frames, which own no resources; the x86-64 and AArch64 ABIs allow
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "data/image/decode.h"
#include "data/image/metadata/metadata.h"

namespace patchcraft::codecs {

using Bytes = std::span<const uint8_t>;

inline constexpr const char* kTruncatedError = "the file is truncated";
inline constexpr const char* kDamagedError = "the image data are damaged";
inline constexpr const char* kFirstFrameNote = "first frame of an animation";

// The limit for width and height. The libraries keep several rows of up to 8 bytes per pixel, and
// tables with one entry per row.
inline constexpr int64_t kMaxDimension = 1'000'000;

// The pixel limit for a library's own checks: `limits.max_pixels` and a margin, because coded
// frames and the tiles of a grid may extend past the image's edge.
int64_t get_padded_pixel_limit(const DecodeLimits& limits);

// Call this before allocating pixels. Throws if the image is empty or exceeds `limits`. Then grows
// `limits.reservation`, which may block. `bytes_per_pixel` estimates the decoder's peak memory,
// including its library's buffers.
void check_size_and_reserve(int64_t width, int64_t height, int bytes_per_pixel,
                            const DecodeLimits& limits);

// Converts RGBA from premultiplied to straight alpha.
void unpremultiply_alpha(Image& image);

// A std::unique_ptr for an object of a C library: UniqueHandle<TIFF, TIFFClose>.
template <auto kDestroy>
struct Deleter {
  void operator()(auto* object) const { kDestroy(object); }
};
template <typename T, auto kDestroy>
using UniqueHandle = std::unique_ptr<T, Deleter<kDestroy>>;

// Reads from a file in memory, for the libraries that take a read callback.
struct ByteReader {
  Bytes bytes;
  size_t position = 0;

  // Returns the number of bytes copied, which is less than `count` at the end of the file.
  size_t read(void* destination, size_t count);
};

DecodedImage decode_jpeg(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_png(Bytes bytes, const DecodeLimits& limits);

// Compiled only where the Makefile finds the library.
DecodedImage decode_webp(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_heif(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_avif(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_tiff(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_gif(Bytes bytes, const DecodeLimits& limits);
DecodedImage decode_bmp(Bytes bytes, const DecodeLimits& limits);
void read_heif_metadata(Bytes bytes, Metadata& metadata);
void read_avif_metadata(Bytes bytes, Metadata& metadata);
void read_tiff_metadata(Bytes bytes, Metadata& metadata);

}  // namespace patchcraft::codecs
