#include "data/image/codecs/png_rows.h"

#include <libdeflate.h>
#include <png.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "base/text.h"

namespace patchcraft::codecs {
namespace {

constexpr size_t kMaxBytes = size_t{64} << 20;

// Returns the data of consecutive IDAT chunks, or an empty buffer if one is truncated or fails its
// CRC. A chunk consists of length, name, data and CRC.
Buffer concatenate_idat_chunks(Bytes chunks) {
  std::vector<Bytes> parts;
  size_t size = 0;
  while (chunks.size() >= 8 && as_text(chunks.subspan(4, 4)) == "IDAT") {
    const size_t length = png_get_uint_32(chunks.data());
    if (12 + length > chunks.size() ||
        libdeflate_crc32(0, &chunks[4], 4 + length) != png_get_uint_32(&chunks[8 + length])) {
      return {};
    }
    if (length > 0) parts.push_back(chunks.subspan(8, length));
    size += length;
    chunks = chunks.subspan(12 + length);
  }
  Buffer concatenated(size);
  uint8_t* out = concatenated.data();
  for (const Bytes part : parts) out = std::ranges::copy(part, out).out;
  return concatenated;
}

// A zlib stream is a two-byte header, deflate data, and a checksum that the CRCs make redundant.
bool inflate_stream(const Buffer& stream, uint8_t* out, size_t size) {
  const uint8_t* in = stream.data();
  if (stream.size() < 2 || (in[0] & 0x8f) != 8 || (in[1] & 0x20) != 0 ||
      (in[0] << 8 | in[1]) % 31 != 0) {
    return false;
  }
  const UniqueHandle<libdeflate_decompressor, libdeflate_free_decompressor> inflater(
      libdeflate_alloc_decompressor());
  return inflater && libdeflate_deflate_decompress(inflater.get(), in + 2, stream.size() - 2, out,
                                                   size, nullptr) == LIBDEFLATE_SUCCESS;
}

// The channels of one pixel are in the first lanes. The other lanes are unused.
using Pixel [[gnu::vector_size(16)]] = int16_t;
using PixelBytes [[gnu::vector_size(8)]] = uint8_t;

Pixel load_pixel(const uint8_t* source) {
  PixelBytes bytes;
  std::memcpy(&bytes, source, sizeof(bytes));
  return __builtin_convertvector(bytes, Pixel);
}

Pixel compute_min(Pixel a, Pixel b) {
  return a < b ? a : b;
}

Pixel compute_abs(Pixel x) {
  return x > -x ? x : -x;
}

// Returns the argument nearest to left + above - upper_left. The earlier one wins a tie.
Pixel predict_paeth(Pixel left, Pixel above, Pixel upper_left) {
  const Pixel left_distance = compute_abs(above - upper_left);
  const Pixel above_distance = compute_abs(left - upper_left);
  const Pixel upper_left_distance = compute_abs(above - upper_left + (left - upper_left));
  return left_distance > compute_min(above_distance, upper_left_distance)
             ? (above_distance > upper_left_distance ? upper_left : above)
             : left;
}

// A PNG filter stores each byte minus a prediction from earlier pixels. The rows must be padded by
// one vector.
template <typename Predict>
void add_predictions(const uint8_t* in, const uint8_t* above, const Image& image, uint8_t* out,
                     const Predict& predict) {
  Pixel left = {};
  Pixel upper_left = {};
  for (int64_t i = 0, size = image.row_size(), step = image.channels(); i < size; i += step) {
    const Pixel upper = load_pixel(above + i);
    left = (load_pixel(in + i) + predict(left, upper, upper_left)) & 255;
    upper_left = upper;
    const auto bytes = __builtin_convertvector(left, PixelBytes);
    std::memcpy(out + i, &bytes, 4);
  }
}

// Each row starts with one byte that holds its filter type.
bool unfilter_rows(const uint8_t* rows, Image& image) {
  const int64_t size = image.row_size();
  std::vector<uint8_t> above(size + sizeof(PixelBytes));
  std::vector<uint8_t> row(above.size());
  for (int64_t y = 0; y < image.height(); ++y, above.swap(row)) {
    const uint8_t* in = rows + y * (1 + size) + 1;
    const auto unfilter_row = [&](const auto& predict) {
      add_predictions(in, above.data(), image, row.data(), predict);
    };
    switch (in[-1]) {
      case PNG_FILTER_VALUE_NONE:
        std::copy_n(in, size, row.data());
        break;
      case PNG_FILTER_VALUE_SUB:
        unfilter_row([](Pixel left, Pixel, Pixel) { return left; });
        break;
      case PNG_FILTER_VALUE_UP:
        std::transform(in, in + size, above.data(), row.data(), std::plus<>());
        break;
      case PNG_FILTER_VALUE_AVG:
        unfilter_row([](Pixel left, Pixel upper, Pixel) { return (left + upper) >> 1; });
        break;
      case PNG_FILTER_VALUE_PAETH:
        unfilter_row([](Pixel left, Pixel upper, Pixel upper_left) {
          return predict_paeth(left, upper, upper_left);
        });
        break;
      default:
        return false;
    }
    std::copy_n(row.data(), size, image.pixel(y));
  }
  return true;
}

}  // namespace

bool read_png_rows(Bytes chunks, const DecodeLimits& limits, Image& image) {
  const size_t size = image.height() * (1 + image.row_size());
  if (std::max(size, chunks.size()) > kMaxBytes) return false;
  if (limits.reservation != nullptr) limits.reservation->grow(size + chunks.size());
  Buffer rows(size + sizeof(PixelBytes));
  std::fill_n(rows.data() + size, sizeof(PixelBytes), 0);
  return inflate_stream(concatenate_idat_chunks(chunks), rows.data(), size) &&
         unfilter_rows(rows.data(), image);
}

}  // namespace patchcraft::codecs
