#include <tiffio.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

using Tiff = UniqueHandle<TIFF, TIFFClose>;

struct InputStream {
  ByteReader reader;
  bool is_truncated = false;
  std::string first_error = {};

  [[noreturn]] void throw_error() const {
    if (is_truncated) throw std::runtime_error(kTruncatedError);
    throw std::runtime_error(first_error.empty() ? kDamagedError : first_error);
  }
};

InputStream& get_stream(thandle_t handle) {
  return *static_cast<InputStream*>(handle);
}

// The per-file handlers return 1, so that libtiff does not call the process-wide handlers.
int record_error(TIFF* /*tiff*/, void* stream, const char* /*module*/, const char* format,
                 va_list arguments) {
  char message[256];
  std::vsnprintf(message, sizeof(message), format, arguments);
  if (get_stream(stream).first_error.empty()) get_stream(stream).first_error = message;
  return 1;
}

// The JPEG decoder inside libtiff only warns when it fills in missing pixels.
int record_jpeg_warning(TIFF* tiff, void* stream, const char* module, const char* format,
                        va_list arguments) {
  const bool is_from_jpeg = module != nullptr && std::string_view(module) == "JPEGLib";
  return is_from_jpeg ? record_error(tiff, stream, module, format, arguments) : 1;
}

// A block is a strip or a tile. Its limit in bytes is eight 16-bit samples per pixel, plus a
// margin.
uint64_t get_block_size_limit(uint64_t pixel_count) {
  return 16 * (pixel_count + (1 << 22));
}

Tiff open_tiff(InputStream& stream, const DecodeLimits& limits) {
  const UniqueHandle<TIFFOpenOptions, TIFFOpenOptionsFree> options(TIFFOpenOptionsAlloc());
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), record_error, &stream);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), record_jpeg_warning, &stream);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(),
                                      get_block_size_limit(get_padded_pixel_limit(limits)));
  const auto read = [](thandle_t handle, void* out, tmsize_t count) {
    const auto read_count = static_cast<tmsize_t>(get_stream(handle).reader.read(out, count));
    get_stream(handle).is_truncated |= read_count < count;
    return read_count;
  };
  const auto seek = [](thandle_t handle, toff_t offset, int origin) -> toff_t {
    ByteReader& reader = get_stream(handle).reader;
    if (origin != SEEK_SET) offset += origin == SEEK_CUR ? reader.position : reader.bytes.size();
    return reader.position = offset;
  };
  const auto size = [](thandle_t handle) -> toff_t {
    return get_stream(handle).reader.bytes.size();
  };
  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto close = [](thandle_t) { return 0; };
  const auto map = [](thandle_t handle, void** base, toff_t* length) {
    const Bytes bytes = get_stream(handle).reader.bytes;
    *base = const_cast<uint8_t*>(bytes.data());  // libtiff does not write to it.
    *length = bytes.size();
    return 1;
  };
  const auto unmap = [](thandle_t, void*, toff_t) {};
  Tiff tiff(TIFFClientOpenExt("", "r", &stream, read, write, seek, close, size, map, unmap,
                              options.get()));
  if (!tiff) stream.throw_error();
  return tiff;
}

template <typename T>
T get_field(TIFF* tiff, uint32_t tag) {
  T value{};
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

uint64_t get_block_size(TIFF* tiff) {
  return TIFFIsTiled(tiff) != 0 ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff);
}

void check_supported(TIFF* tiff) {
  // A camera raw file is a TIFF whose first image is a preview, which must not be scored instead.
  const uint8_t* dng_version = nullptr;
  if ((get_field<uint32_t>(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0 ||
      TIFFGetField(tiff, TIFFTAG_DNGVERSION, &dng_version) != 0) {
    throw std::runtime_error("the file is camera raw, or starts with a preview; export it as PNG");
  }
  const auto format = get_field<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT);
  if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) {
    throw std::runtime_error("signed and floating-point samples are not supported");
  }
}

// Tiles may extend far past the image's edge, and may all refer to the same bytes, so a small file
// could take hours to decode.
void check_block_sizes(TIFF* tiff, uint64_t pixel_count, uint64_t file_size) {
  const uint64_t block_size = get_block_size(tiff);
  const uint32_t block_count =
      TIFFIsTiled(tiff) != 0 ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
  const uint64_t size_limit = get_block_size_limit(pixel_count);
  if (block_size > size_limit || block_count > 4 * size_limit / block_size)
    throw std::runtime_error("the tiles or strips are far larger than the image");
  uint64_t stored_size = 0;
  for (uint32_t i = 0; i < block_count; ++i) {
    stored_size += std::min(TIFFGetStrileByteCount(tiff, i), file_size);
    if (stored_size > file_size + size_limit)
      throw std::runtime_error("the tiles or strips overlap");
  }
}

// The type of the first extra sample. A selection mask or a spot color is EXTRASAMPLE_UNSPECIFIED.
uint16_t get_alpha_type(TIFF* tiff) {
  uint16_t count = 0;
  const uint16_t* sample_types = nullptr;
  TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &sample_types);
  return count > 0 ? sample_types[0] : EXTRASAMPLE_UNSPECIFIED;
}

// Returns the number of color channels, or 0 if read_samples does not support the pixel format.
int count_color_channels(TIFF* tiff) {
  const auto depth = get_field<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE);
  const auto photometric = get_field<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC);
  const int color_channel_count = photometric == PHOTOMETRIC_MINISBLACK  ? 1
                                  : photometric == PHOTOMETRIC_RGB       ? 3
                                  : photometric == PHOTOMETRIC_SEPARATED ? 4
                                                                         : 0;
  const int sample_count =
      color_channel_count + (get_alpha_type(tiff) != EXTRASAMPLE_UNSPECIFIED ? 1 : 0);
  return (depth == 8 || depth == 16) &&
                 sample_count <= get_field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL)
             ? color_channel_count
             : 0;
}

// Reads the first `channel_count` samples of each pixel as bytes, from strips or tiles, interleaved
// or planar.
void read_samples(TIFF* tiff, const InputStream& stream, int64_t width, int64_t height,
                  int64_t channel_count, uint8_t* samples) {
  const bool is_tiled = TIFFIsTiled(tiff) != 0;
  const bool is_planar = get_field<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const bool is_16_bit = get_field<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE) == 16;
  const int64_t pixel_stride = is_planar ? 1 : get_field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL);
  const int64_t block_width = is_tiled ? get_field<uint32_t>(tiff, TIFFTAG_TILEWIDTH) : width;
  const int64_t block_height =
      get_field<uint32_t>(tiff, is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
  std::vector<uint16_t> block((get_block_size(tiff) + 1) / 2);
  const auto* block_bytes = reinterpret_cast<const uint8_t*>(block.data());

  const auto read_block = [&](int64_t plane, int64_t top, int64_t left) {
    const int64_t row_count = std::min(block_height, height - top);
    const int64_t column_count = std::min(block_width, width - left);
    const int64_t size =
        is_tiled ? TIFFReadTile(tiff, block.data(), left, top, 0, plane)
                 : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block.data(), -1);
    if (size < row_count * block_width * pixel_stride * (is_16_bit ? 2 : 1)) stream.throw_error();
    for (int64_t y = 0; y < row_count; ++y) {
      if (!is_16_bit && pixel_stride == channel_count) {
        std::copy_n(block_bytes + y * block_width * pixel_stride, column_count * pixel_stride,
                    &samples[((top + y) * width + left) * channel_count]);
        continue;
      }
      for (int64_t x = 0; x < column_count; ++x) {
        const int64_t source_offset = (y * block_width + x) * pixel_stride;
        uint8_t* destination = &samples[((top + y) * width + left + x) * channel_count + plane];
        for (int64_t i = 0; i < std::min(pixel_stride, channel_count); ++i)
          destination[i] =
              is_16_bit ? (block[source_offset + i] + 128) / 257 : block_bytes[source_offset + i];
      }
    }
  };
  for (int64_t plane = 0; plane < (is_planar ? channel_count : 1); ++plane) {
    for (int64_t top = 0; top < height; top += block_height) {
      for (int64_t left = 0; left < width; left += block_width) read_block(plane, top, left);
    }
  }
}

// For grayscale, RGB and CMYK. libtiff's RGBA conversion mishandles their alpha and 16-bit tiles.
Image decode_from_samples(TIFF* tiff, const InputStream& stream, int64_t width, int64_t height) {
  const int color_channel_count = count_color_channels(tiff);
  Image image(width, height, get_alpha_type(tiff) != EXTRASAMPLE_UNSPECIFIED);
  const int channel_count = color_channel_count + (image.has_alpha() ? 1 : 0);
  // RGB samples are read directly into `image`.
  Buffer samples(color_channel_count == 3 ? 0 : width * height * channel_count);
  uint8_t* out = image.pixel(0);
  read_samples(tiff, stream, width, height, channel_count,
               color_channel_count == 3 ? out : samples.data());
  for (const uint8_t* in = samples.data(); in != samples.data() + samples.size();
       in += channel_count) {
    for (int c = 0; c < 3; ++c)
      *out++ = color_channel_count == 4 ? ((255 - in[c]) * (255 - in[3]) + 127) / 255 : in[0];
    if (image.has_alpha()) *out++ = in[color_channel_count];
  }
  if (get_alpha_type(tiff) == EXTRASAMPLE_ASSOCALPHA) unpremultiply_alpha(image);
  return image;
}

// For palettes, YCbCr and bit depths below 8.
Image decode_with_rgba_conversion(TIFF* tiff, const InputStream& stream, int64_t width,
                                  int64_t height) {
  char reason[1024] = "alpha is supported only with grey, RGB and CMYK in 8 or 16 bits";
  if (get_alpha_type(tiff) != EXTRASAMPLE_UNSPECIFIED || TIFFRGBAImageOK(tiff, reason) == 0)
    throw std::runtime_error(reason);
  Image image(width, height, /*has_alpha=*/true);
  // Requesting the file's own orientation returns the pixels as stored.
  if (TIFFReadRGBAImageOriented(tiff, width, height, reinterpret_cast<uint32_t*>(image.pixel(0)),
                                get_field<uint16_t>(tiff, TIFFTAG_ORIENTATION),
                                /*stop_on_error=*/1) == 0) {
    stream.throw_error();
  }
  return image;
}

}  // namespace

DecodedImage decode_tiff(Bytes bytes, const DecodeLimits& limits) {
  InputStream stream{{bytes}};
  const Tiff tiff = open_tiff(stream, limits);
  check_supported(tiff.get());
  const auto width = get_field<uint32_t>(tiff.get(), TIFFTAG_IMAGEWIDTH);
  const auto height = get_field<uint32_t>(tiff.get(), TIFFTAG_IMAGELENGTH);
  check_size_and_reserve(width, height, /*bytes_per_pixel=*/9, limits);
  // libtiff also buffers one strip or tile, whose size is independent of the image size.
  const uint64_t block_size = get_block_size(tiff.get());
  if (block_size == 0) stream.throw_error();
  check_block_sizes(tiff.get(), uint64_t{width} * height, bytes.size());
  if (limits.reservation != nullptr) limits.reservation->grow(block_size);

  stream.first_error.clear();
  Image image =
      (count_color_channels(tiff.get()) != 0 ? decode_from_samples : decode_with_rgba_conversion)(
          tiff.get(), stream, width, height);
  if (!stream.first_error.empty()) stream.throw_error();
  return {.image = std::move(image),
          .note = TIFFLastDirectory(tiff.get()) != 0 ? "" : "first of several images in the file"};
}

void read_tiff_metadata(Bytes bytes, Metadata& metadata) {
  constexpr uint32_t kC2paTag = 52545;
  InputStream stream{{bytes}};
  const Tiff tiff = open_tiff(stream, {});
  const auto get_block = [&](uint32_t tag) -> std::string_view {
    // The file determines the type of a tag that libtiff does not know.
    const TIFFField* field = TIFFFindField(tiff.get(), tag, TIFF_ANY);
    if (field == nullptr || TIFFFieldSetGetCountSize(field) != 4) return "";
    uint32_t size = 0;
    const char* data = nullptr;
    if (TIFFGetField(tiff.get(), tag, &size, &data) == 0 || data == nullptr) return "";
    return {data, size};
  };
  metadata.set_xmp(get_block(TIFFTAG_XMLPACKET));
  metadata.set_c2pa(get_block(kC2paTag));
  metadata.add_exif_fields(as_text(bytes));
}

}  // namespace patchcraft::codecs
