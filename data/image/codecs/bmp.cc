// The stb_image library reads only simple BMP files reliably. It lacks run-length encoding
// (ImageMagick's default for palette images), short palettes and most of the seven header versions.
// So a file is first converted to one normalized form that stb_image does read.
#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <stdexcept>
#include <vector>

#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

constexpr size_t kMaxPixelBytes = 2'000'000'000;  // stb stores sizes as int.

enum Compression : uint32_t { kNone, kRle8, kRle4, kBitFields };

template <typename T>
T read_field(Bytes bytes, size_t offset) {
  T value{};
  if (ByteReader{bytes, offset}.read(&value, sizeof(T)) < sizeof(T))
    throw std::runtime_error(kTruncatedError);
  return value;
}

struct Header {
  explicit Header(Bytes bytes)
      : pixel_offset(read_field<uint32_t>(bytes, 10)),
        header_size(read_field<uint32_t>(bytes, 14)) {
    const bool is_core_header = header_size == 12;  // It has 16-bit width and height.
    width = is_core_header ? read_field<uint16_t>(bytes, 18) : read_field<int32_t>(bytes, 18);
    signed_height =
        is_core_header ? read_field<uint16_t>(bytes, 20) : read_field<int32_t>(bytes, 22);
    height = std::abs(signed_height);
    bits_per_pixel = read_field<uint16_t>(bytes, is_core_header ? 24 : 28);
    compression = header_size < 20 ? kNone : read_field<uint32_t>(bytes, 30);
    if ((compression != kNone && compression != kBitFields && !is_run_length_encoded()) ||
        bits_per_pixel == 0 || bits_per_pixel > 32) {
      throw std::runtime_error(std::format("compression {} with {} bits per pixel is not supported",
                                           compression, bits_per_pixel));
    }
    for (size_t i = 0; compression == kBitFields && i < (header_size >= 56 ? 4 : 3); ++i) {
      masks[i] = read_field<uint32_t>(bytes, 54 + 4 * i);
    }
  }

  bool is_run_length_encoded() const {
    return (compression == kRle8 && bits_per_pixel == 8) ||
           (compression == kRle4 && bits_per_pixel == 4);
  }

  int64_t get_row_size() const { return (width * bits_per_pixel + 31) / 32 * 4; }

  int64_t pixel_offset;
  int64_t header_size;
  int64_t width;
  int64_t signed_height;  // Negative if the rows are stored top-down.
  int64_t height;
  int64_t bits_per_pixel;
  uint32_t compression;
  std::array<uint32_t, 4> masks = {};  // Red, green, blue, alpha.
};

// Returns a file with a version 4 header, a full palette for up to 8 bits per pixel, and
// zero-filled pixel data.
std::vector<uint8_t> make_normalized_file(Bytes bytes, const Header& header) {
  constexpr uint32_t kHeaderSize = 108;
  const uint32_t palette_size = header.bits_per_pixel <= 8 ? 1 << header.bits_per_pixel : 0;
  const auto width = static_cast<uint32_t>(header.width);
  const auto height = static_cast<uint32_t>(header.signed_height);
  const auto planes_and_depth = static_cast<uint32_t>(header.bits_per_pixel << 16 | 1);
  const uint32_t compression = header.compression == kBitFields ? kBitFields : kNone;
  const uint32_t pixel_offset = 14 + kHeaderSize + 4 * palette_size;
  // The header as 32-bit words, from the end of the signature "BM". The masks start at word 13.
  std::vector<uint32_t> words((12 + kHeaderSize) / 4);
  const uint32_t fields[] = {0,     0,      pixel_offset,     kHeaderSize,
                             width, height, planes_and_depth, compression};
  std::ranges::copy(fields, words.begin());
  std::ranges::copy(header.masks, words.begin() + 13);
  const int64_t entry_size = header.header_size == 12 ? 3 : 4;
  for (int64_t i = 0, offset = 14 + header.header_size; i < palette_size;
       ++i, offset += entry_size) {
    words.push_back(offset + entry_size <= header.pixel_offset ? read_field<uint32_t>(bytes, offset)
                                                               : 0);
  }
  std::vector<uint8_t> normalized(2 + 4 * words.size() + header.height * header.get_row_size());
  std::copy_n("BM", 2, normalized.begin());
  std::copy_n(reinterpret_cast<const uint8_t*>(words.data()), 4 * words.size(),
              normalized.begin() + 2);
  return normalized;
}

// The data are pairs (count, value). If the count is 0, the value is an escape code.
void decode_rle(Bytes bytes, const Header& header, std::span<uint8_t> rows) {
  size_t position = header.pixel_offset;
  const auto read_byte = [&] { return read_field<uint8_t>(bytes, position++); };
  int64_t x = 0;
  int64_t y = 0;
  // Writes pixel i of a run. RLE4 packs two pixels per byte.
  const auto write_pixel = [&](int i, uint8_t value) {
    if (header.bits_per_pixel == 4)
      value = (i % 2 == 0 ? value >> 4 : value & 15) << (x % 2 == 0 ? 4 : 0);
    if (x < header.width) rows[y * header.get_row_size() + x * header.bits_per_pixel / 8] |= value;
    ++x;
  };
  while (y < header.height) {
    const int count = read_byte();
    uint8_t value = read_byte();
    if (count > 0) {
      for (int i = 0; i < count; ++i) write_pixel(i, value);
    } else if (value == 0) {  // End of the row.
      x = 0;
      ++y;
    } else if (value == 1) {  // End of the image.
      break;
    } else if (value == 2) {  // Skip right and up.
      x += read_byte();
      y += read_byte();
    } else {  // `value` literal pixels, padded to an even number of bytes.
      for (int i = 0, length = value; i < length; ++i) {
        if (header.bits_per_pixel == 8 || i % 2 == 0) value = read_byte();
        write_pixel(i, value);
      }
      position += (position - header.pixel_offset) % 2;
    }
  }
}

// Fast path for 24 bits per pixel, the most frequent type. It needs no normalized copy.
Image convert_bgr_to_rgb(Bytes bytes, const Header& header) {
  Image image(header.width, header.height);
  for (int64_t y = 0; y < header.height; ++y) {
    const uint8_t* in = &bytes[header.pixel_offset + y * header.get_row_size()];
    uint8_t* out = image.pixel(header.signed_height < 0 ? y : header.height - 1 - y);
    for (const uint8_t* end = in + image.row_size(); in != end; in += 3)
      out = std::reverse_copy(in, in + 3, out);
  }
  return image;
}

}  // namespace

DecodedImage decode_bmp(Bytes bytes, const DecodeLimits& limits) {
  const Header header(bytes);
  check_size_and_reserve(header.width, header.height, /*bytes_per_pixel=*/12, limits);
  const size_t pixel_byte_count = header.height * header.get_row_size();
  if (pixel_byte_count > kMaxPixelBytes) throw std::runtime_error("the pixel data exceed 2 GB");
  // Some encoders omit the padding of the last row.
  const size_t padding = header.get_row_size() - (header.width * header.bits_per_pixel + 7) / 8;
  if (!header.is_run_length_encoded() &&
      header.pixel_offset + pixel_byte_count - padding > bytes.size())
    throw std::runtime_error(kTruncatedError);
  if (header.bits_per_pixel == 24 && header.compression == kNone)
    return {convert_bgr_to_rgb(bytes, header)};

  std::vector<uint8_t> normalized = make_normalized_file(bytes, header);
  const std::span<uint8_t> rows = std::span(normalized).last(pixel_byte_count);
  if (header.is_run_length_encoded()) {
    decode_rle(bytes, header, rows);
  } else {
    ByteReader{bytes, static_cast<size_t>(header.pixel_offset)}.read(rows.data(), pixel_byte_count);
  }

  Image image(header.width, header.height, header.masks[3] != 0);
  int width = 0;
  int height = 0;
  const UniqueHandle<stbi_uc, stbi_image_free> pixels(
      stbi_load_from_memory(normalized.data(), static_cast<int>(normalized.size()), &width, &height,
                            nullptr, static_cast<int>(image.channels())));
  if (!pixels || width != image.width() || height != image.height()) {
    throw std::runtime_error(pixels ? "the header is damaged" : stbi_failure_reason());
  }
  std::copy_n(pixels.get(), image.bytes().size(), image.pixel(0));
  return {std::move(image)};
}

}  // namespace patchcraft::codecs
