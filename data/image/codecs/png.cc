#include <png.h>

#include <algorithm>
#include <format>
#include <new>
#include <stdexcept>
#include <string_view>

#include "base/text.h"
#include "data/image/codecs/codecs.h"
#include "data/image/codecs/png_rows.h"

namespace patchcraft {
namespace codecs {
namespace {

class PngReader {
 public:
  explicit PngReader(Bytes bytes) : reader_{bytes} {
    png_ = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, const char* message) { throw std::runtime_error(message); },
        [](png_structp, const char* /*warning*/) {});
    info_ = png_create_info_struct(png_);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode(const DecodeLimits& limits) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, [](png_structp png, uint8_t* out, size_t count) {
      static_cast<PngReader*>(png_get_io_ptr(png))->read_bytes(out, count);
    });
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Checked below instead.
    // Skips text, color profiles and other ancillary chunks, which may be large and compressed.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
#ifdef PNG_IGNORE_ADLER32
    png_set_option(png_, PNG_IGNORE_ADLER32, PNG_OPTION_ON);  // The chunks' CRCs cover the data.
#endif
    png_read_info(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    check_size_and_reserve(width, height, /*bytes_per_pixel=*/4, limits);

    const int stored_channels =
        png_get_bit_depth(png_, info_) == 8 ? png_get_channels(png_, info_) : 0;
    png_set_expand(png_);  // Palettes, bit depths below 8, and tRNS transparency.
    png_set_scale_16(png_);
    png_set_gray_to_rgb(png_);
    const int pass_count = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Image image(width, height, png_get_channels(png_, info_) == 4);
    if (pass_count == 1 && stored_channels == image.channels()) {
      // libpng has read the length and the name of the first IDAT chunk.
      if (read_png_rows(reader_.bytes.subspan(reader_.position - 8), limits, image)) return image;
    }
    for (int pass = 0; pass < pass_count; ++pass) {
      for (int64_t y = 0; y < height; ++y) png_read_row(png_, image.pixel(y), nullptr);
    }
    return image;
  }

 private:
  void read_bytes(uint8_t* out, size_t count) {
    // After the last row libpng inflates the remaining data, which can expand a thousandfold.
    constexpr size_t kMaxTrailingByteCount = size_t{64} << 10;
    const bool is_after_last_row =
        png_get_current_pass_number(png_) == PNG_INTERLACE_ADAM7_PASSES ||
        png_get_current_row_number(png_) >= std::max(png_get_image_height(png_, info_), 1U);
    if (is_after_last_row && (trailing_byte_count_ += count) > kMaxTrailingByteCount)
      throw std::runtime_error(std::format(
          "the file has over {} bytes of image data after the last row", kMaxTrailingByteCount));
    if (reader_.read(out, count) < count) throw std::runtime_error(kTruncatedError);
  }

  ByteReader reader_;
  size_t trailing_byte_count_ = 0;
  png_structp png_;
  png_infop info_;
};

// An animation has an acTL chunk before its first IDAT. A chunk is length, name, data and CRC.
bool is_animated(Bytes bytes) {
  for (size_t chunk_offset = 8; chunk_offset + 12 <= bytes.size();) {
    const std::string_view name = as_text(bytes.subspan(chunk_offset + 4, 4));
    if (name == "acTL" || name == "IDAT") return name == "acTL";
    chunk_offset += size_t{12} + png_get_uint_32(&bytes[chunk_offset]);
  }
  return false;
}

}  // namespace

DecodedImage decode_png(Bytes bytes, const DecodeLimits& limits) {
  if (bytes.size() >= 16 && as_text(bytes.subspan(12, 4)) == "CgBI") {
    throw std::runtime_error(
        "Apple's CgBI variant, which Xcode writes into apps, is not supported; convert it to a "
        "standard PNG");
  }
  return {.image = PngReader(bytes).decode(limits),
          .note = is_animated(bytes) ? kFirstFrameNote : ""};
}

}  // namespace codecs

std::string encode_png(const Image& image) {
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.width = image.width();
  header.height = image.height();
  header.format = image.has_alpha() ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&header, bytes.data(), &size, 0, image.pixel(0), 0, nullptr) == 0) {
    throw std::runtime_error(std::format("cannot encode a PNG: {}", header.message));
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace patchcraft
