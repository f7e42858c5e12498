#include "data/image/decode.h"

#include <format>
#include <stdexcept>

#include "base/files.h"
#include "data/image/codecs/codecs.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

struct Codec {
  std::string_view format;
  std::string_view package;
  DecodedImage (*decode)(codecs::Bytes, const DecodeLimits&);  // Null if this build lacks it.
  void (*read_metadata)(codecs::Bytes, Metadata&) = nullptr;
};

// The Makefile defines each PATCHCRAFT_HAS_* as 0 or 1.
constexpr Codec kCodecs[] = {
    {"jpeg", "libjpeg-dev", codecs::decode_jpeg, read_jpeg_metadata},
    {"png", "libpng-dev", codecs::decode_png, read_png_metadata},
    {"webp", "libwebp-dev", PATCHCRAFT_HAS_WEBP ? codecs::decode_webp : nullptr,
     read_webp_metadata},
    {"heic", "libheif-dev", PATCHCRAFT_HAS_HEIF ? codecs::decode_heif : nullptr,
     PATCHCRAFT_HAS_HEIF ? codecs::read_heif_metadata : nullptr},
    {"avif", "libavif-dev", PATCHCRAFT_HAS_AVIF ? codecs::decode_avif : nullptr,
     PATCHCRAFT_HAS_AVIF ? codecs::read_avif_metadata : nullptr},
    {"tiff", "libtiff-dev", PATCHCRAFT_HAS_TIFF ? codecs::decode_tiff : nullptr,
     PATCHCRAFT_HAS_TIFF ? codecs::read_tiff_metadata : nullptr},
    {"gif", "libgif-dev", PATCHCRAFT_HAS_GIF ? codecs::decode_gif : nullptr},
    {"bmp", "libstb-dev", PATCHCRAFT_HAS_BMP ? codecs::decode_bmp : nullptr},
};

const Codec& select_codec(codecs::Bytes prefix) {
  if (prefix.empty()) throw std::runtime_error("the file is empty");
  const std::string_view format = identify_format(prefix);
  if (format.empty()) throw std::runtime_error("not an image in a known format");
  for (const Codec& codec : kCodecs) {
    if (codec.format != format) continue;
    if (codec.decode != nullptr) return codec;
    throw std::runtime_error(
        std::format("this build cannot read {}: install {} (make setup) and build again", format,
                    codec.package));
  }
  throw std::runtime_error(std::format("unsupported format {}; convert it to PNG", format));
}

}  // namespace

DecodedImage decode_image(std::span<const uint8_t> bytes, const DecodeLimits& limits) {
  const Codec& codec = select_codec(bytes);
  try {
    DecodedImage decoded = codec.decode(bytes, limits);
    decoded.format = codec.format;
    decoded.orientation = read_orientation(bytes);
    if (limits.reads_declared_source) decoded.declared_source = read_declared_source(bytes);
    return decoded;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::format("cannot read this {}: {}", codec.format, error.what()));
  }
}

DecodedImage read_image(const std::string& path, const DecodeLimits& limits) {
  InputFile file(path);
  select_codec(file.read_prefix(kSignatureSize));  // Rejects a video before reading it all.
  if (limits.reservation != nullptr) limits.reservation->grow(file.size());
  // Enough for uncompressed 16-bit RGBA, plus metadata.
  const size_t max_bytes = 8 * static_cast<size_t>(limits.max_pixels) + (size_t{64} << 20);
  return decode_image(file.read_all(max_bytes), limits);
}

DeclaredSource read_declared_source(std::span<const uint8_t> bytes) {
  const Codec& codec = select_codec(bytes);
  Metadata metadata;
  try {
    if (codec.read_metadata != nullptr) codec.read_metadata(bytes, metadata);
  } catch (const std::out_of_range&) {   // The file is truncated.
  } catch (const std::runtime_error&) {  // Invalid metadata must not make the pixels unreadable.
  }
  return find_declared_source(metadata);
}

std::vector<std::string_view> list_readable_formats() {
  std::vector<std::string_view> formats;
  for (const Codec& codec : kCodecs) {
    if (codec.decode != nullptr) formats.push_back(codec.format);
  }
  return formats;
}

}  // namespace patchcraft
