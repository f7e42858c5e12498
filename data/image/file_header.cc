#include "data/image/file_header.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/image/containers.h"
#include "data/image/decode.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

constexpr size_t kMaxExifBytes = size_t{1} << 20;

// Indexed by the value of the EXIF Orientation tag minus 1.
constexpr std::array<Orientation, 8> kOrientations = {{{false, false, false},
                                                       {false, true, false},
                                                       {false, true, true},
                                                       {false, false, true},
                                                       {true, false, false},
                                                       {true, true, false},
                                                       {true, true, true},
                                                       {true, false, true}}};

// Tag 274 holds the orientation, 1 to 8. A TIFF directory is a count, followed by 12-byte entries.
Orientation read_tiff_orientation(const ReadBytes& read) {
  try {
    const std::string prefix = read(0, 8);
    const bool big_endian = prefix.starts_with("MM");
    const size_t directory = read_uint(prefix, 4, 4, big_endian);
    const std::string entries =
        read(directory + 2, 12 * read_uint(read(directory, 2), 0, 2, big_endian));
    for (size_t entry = 0; entry < entries.size(); entry += 12) {
      if (read_uint(entries, entry, 2, big_endian) == 274)
        return kOrientations.at(read_uint(entries, entry + 8, 2, big_endian) - 1);
    }
  } catch (const std::out_of_range&) {  // Malformed tags must not discard the other fields.
  }
  return {};
}

// EXIF data are a TIFF file, with an optional six-byte prefix.
Orientation read_exif_orientation(std::string_view exif) {
  if (exif.starts_with("Exif") && exif.size() >= 6) exif.remove_prefix(6);
  return read_tiff_orientation(make_memory_reader(exif));
}

// Returns the sum of the entries of quantization table 0, or 0 if the segment lacks that table.
int64_t sum_luma_quantization_table(int marker, std::string_view tables) {
  constexpr int kDefineQuantizationTables = 0xdb;
  while (marker == kDefineQuantizationTables && !tables.empty()) {
    const size_t precision_and_id = read_uint(tables, 0, 1);
    const size_t size = precision_and_id < 16 ? 1 : 2;
    int64_t sum = 0;
    for (size_t i = 0; i < 64; ++i) sum += read_uint(tables, 1 + i * size, size);
    if (precision_and_id % 16 == 0) return sum;
    tables.remove_prefix(1 + 64 * size);
  }
  return 0;
}

int estimate_jpeg_quality(int64_t table_sum) {
  static const std::array<int64_t, 100> kTableSumByQuality = [] {
    Image one_pixel_image(1, 1);
    std::fill_n(one_pixel_image.pixel(0), 3, 0);
    std::array<int64_t, 100> table_sums{};
    for (int i = 0; i < 100; ++i) {
      const std::string file = encode_jpeg(one_pixel_image, i + 1);
      for_each_jpeg_segment(make_memory_reader(file), [&](int marker, std::string_view content) {
        table_sums[i] += sum_luma_quantization_table(marker, content);
      });
    }
    return table_sums;
  }();
  const auto is_closer = [&](int64_t a, int64_t b) {
    return std::abs(a - table_sum) < std::abs(b - table_sum);
  };
  return std::ranges::min_element(kTableSumByQuality, is_closer) - kTableSumByQuality.begin() + 1;
}

void read_jpeg_header(const ReadBytes& read, bool estimates_quality, FileHeader& header) {
  for_each_jpeg_segment(read, [&](int marker, std::string_view content) {
    // A later EXIF segment without an orientation must not reset that of an earlier one.
    if (marker == 0xe1 && content.starts_with("Exif") && header.orientation == Orientation{})
      header.orientation = read_exif_orientation(content);
    if (const int64_t table_sum = sum_luma_quantization_table(marker, content);
        estimates_quality && table_sum > 0)
      header.jpeg_quality = estimate_jpeg_quality(table_sum);
    // The start-of-frame markers, SOFn.
    if (marker / 16 == 0xc && marker != 0xc4 && marker != 0xc8 && marker != 0xcc) {
      header.height = read_uint(content, 1, 2);
      header.width = read_uint(content, 3, 2);
    }
  });
}

// A PNG chunk consists of length, name, content and CRC.
void read_png_header(const ReadBytes& read, FileHeader& header) {
  const std::string size = read(16, 8);
  header.width = read_uint(size, 0, 4);
  header.height = read_uint(size, 4, 4);
  for (size_t offset = 8, count = 0; count < kMaxSegmentCount; ++count) {
    const std::string prefix = read(offset, 8);
    const size_t length = read_uint(prefix, 0, 4);
    if (prefix.ends_with("IDAT")) return;
    if (prefix.ends_with("eXIf")) {
      header.orientation = read_exif_orientation(read(offset + 8, std::min(length, kMaxExifBytes)));
      return;
    }
    offset += 12 + length;
  }
}

// A WebP chunk consists of name, length and content, padded to an even length.
void read_webp_header(const ReadBytes& read, FileHeader& header) {
  const std::string first_chunk = read(12, 9);
  const bool has_exif = first_chunk.starts_with("VP8X") && (read_uint(first_chunk, 8, 1) & 8) != 0;
  for (size_t offset = 12, count = 0; has_exif && count < kMaxSegmentCount; ++count) {
    const std::string prefix = read(offset, 8);
    const size_t length = read_uint(prefix, 4, 4, /*big_endian=*/false);
    if (prefix.starts_with("EXIF")) {
      header.orientation = read_exif_orientation(read(offset + 8, std::min(length, kMaxExifBytes)));
      return;
    }
    offset += 8 + length + length % 2;
  }
}

// Returns the property boxes of the primary image, in order. Thumbnails and depth maps have their
// own. "pitm" has the primary image's ID, and "ipma" maps each ID to one-based indices into "ipco".
// "meta", "pitm" and "ipma" start with a version byte and three bytes of flags.
std::vector<std::string_view> list_primary_properties(std::string_view file) {
  const std::string_view meta = find_box(file, "meta").substr(4);
  const std::string_view pitm = find_box(meta, "pitm");
  const size_t primary_id = read_uint(pitm, 4, read_uint(pitm, 0, 1) == 0 ? 2 : 4);
  const std::string_view iprp = find_box(meta, "iprp");
  const std::vector<std::string_view> all_properties = split_boxes(find_box(iprp, "ipco"));
  const std::string_view ipma = find_box(iprp, "ipma");
  const size_t id_size = read_uint(ipma, 0, 1) == 0 ? 2 : 4;
  const size_t index_size = 1 + read_uint(ipma, 3, 1) % 2;
  size_t offset = 8;
  while (read_uint(ipma, offset, id_size) != primary_id)
    offset += id_size + 1 + index_size * read_uint(ipma, offset + id_size, 1);
  std::vector<std::string_view> properties;
  for (size_t i = 0; i < read_uint(ipma, offset + id_size, 1); ++i) {
    // The highest bit marks the property as essential.
    const size_t index = read_uint(ipma, offset + id_size + 1 + i * index_size, index_size) &
                         (index_size == 1 ? 0x7f : 0x7fff);
    if (index > 0) properties.push_back(all_properties.at(index - 1));
  }
  return properties;
}

// HEIC and AVIF store the orientation in two properties: counterclockwise quarter turns (irot) and
// a flip (imir). Their EXIF orientation is only informative.
void read_heif_header(const ReadBytes& read, FileHeader& header) {
  const std::string prefix = read(0, size_t{1} << 18);
  Orientation orientation;
  size_t stored_area = 0;
  size_t cropped_area = 0;
  for (const std::string_view box : list_primary_properties(prefix)) {
    const std::string_view name = box.substr(4, 4);
    const auto read_fraction = [&](size_t offset) {
      return read_uint(box, offset, 4) / std::max<size_t>(read_uint(box, offset + 4, 4), 1);
    };
    if (name == "ispe") stored_area = read_uint(box, 12, 4) * read_uint(box, 16, 4);
    if (name == "clap") cropped_area = read_fraction(8) * read_fraction(16);
    for (size_t i = 0; name == "irot" && i < read_uint(box, 8, 1) % 4; ++i)
      orientation = {!orientation.transpose, orientation.flip_y, !orientation.flip_x};
    if (name == "imir") {
      bool& flip = read_uint(box, 8, 1) % 2 == 0 ? orientation.flip_y : orientation.flip_x;
      flip = !flip;
    }
  }
  // libheif has already rotated an image that it had to crop; see decode_heif.
  if (header.format == "heic" && cropped_area != 0 && cropped_area != stored_area) return;
  header.orientation = orientation;
}

FileHeader read_header(const ReadBytes& read, bool estimates_quality) {
  FileHeader header;
  try {
    header.format = identify_format(as_bytes(read(0, kSignatureSize)));
    if (header.format == "jpeg") read_jpeg_header(read, estimates_quality, header);
    if (header.format == "png") read_png_header(read, header);
    if (header.format == "webp") read_webp_header(read, header);
    if (header.format == "heic" || header.format == "avif") read_heif_header(read, header);
    if (header.format == "tiff") header.orientation = read_tiff_orientation(read);
  } catch (const std::out_of_range&) {  // The file is truncated.
  }
  return header;
}

// Copies strips of columns, so that a transposition reads each cache line of `image` only once.
template <int64_t kChannelCount>
void copy_oriented_pixels(const Image& image, const Orientation& orientation, Image& oriented) {
  const int64_t strip_width = orientation.transpose ? 64 : oriented.width();
  const int64_t x_stride = orientation.transpose ? image.row_size() : kChannelCount;
  const int64_t y_stride = orientation.transpose ? kChannelCount : image.row_size();
  const int64_t width = oriented.width();
  const bool flip_x = orientation.flip_x;
  for (int64_t left = 0; left < width; left += strip_width) {
    for (int64_t y = 0; y < oriented.height(); ++y) {
      const uint8_t* source =
          image.pixel(0) + (orientation.flip_y ? oriented.height() - 1 - y : y) * y_stride;
      uint8_t* destination = oriented.pixel(y);
      for (int64_t x = left; x < std::min(left + strip_width, width); ++x) {
        std::memcpy(destination + x * kChannelCount,
                    source + (flip_x ? width - 1 - x : x) * x_stride, kChannelCount);
      }
    }
  }
}

}  // namespace

int get_exif_value(const Orientation& orientation) {
  return static_cast<int>(std::ranges::find(kOrientations, orientation) - kOrientations.begin()) +
         1;
}

FileHeader read_file_header(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  std::ifstream file(path, std::ios::binary);  // The decoder reports a failure to open.
  const ReadBytes read = [&](size_t offset, size_t count) {
    std::string bytes(count, '\0');
    file.clear();
    bytes.resize(file.seekg(offset).read(bytes.data(), count).gcount());
    return bytes;
  };
  return read_header(read, /*estimates_quality=*/true);
}

Orientation read_orientation(std::span<const uint8_t> bytes) {
  return read_header(make_memory_reader(as_text(bytes)), /*estimates_quality=*/false).orientation;
}

Image apply_orientation(const Image& image, const Orientation& orientation) {
  const bool transpose = orientation.transpose;
  Image oriented(transpose ? image.height() : image.width(),
                 transpose ? image.width() : image.height(), image.has_alpha());
  (image.has_alpha() ? copy_oriented_pixels<4> : copy_oriented_pixels<3>)(image, orientation,
                                                                          oriented);
  return oriented;
}

}  // namespace patchcraft
