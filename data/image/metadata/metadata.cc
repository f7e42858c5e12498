// The PNG and WebP chunks are not read through the formats' libraries: libpng returns text that
// follows the pixels only after inflating them, and libwebpdemux ignores a C2PA chunk in a file
// without the extended header.
#include "data/image/metadata/metadata.h"

#include <libdeflate.h>

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/text.h"
#include "data/image/codecs/codecs.h"
#include "data/image/containers.h"

namespace patchcraft {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxC2paBytes = size_t{32} << 20;  // Manifests contain thumbnails.
constexpr size_t kMaxTextFieldCount = 256;
constexpr size_t kMaxFieldNameBytes = 79;  // The limit of the PNG standard.

// Removes a NUL-terminated string from the start of `bytes`, and returns it.
std::string_view consume_c_string(std::string_view& bytes) {
  const std::string_view text = bytes.substr(0, bytes.find('\0'));
  bytes = bytes.substr(std::min(text.size() + 1, bytes.size()));
  return text;
}

// Subtracts the output size from `byte_budget`. A failure returns "" and uses the whole budget.
std::string inflate_text(std::string_view compressed, size_t& byte_budget) {
  if (byte_budget == 0) return "";
  const codecs::UniqueHandle<libdeflate_decompressor, libdeflate_free_decompressor> decompressor(
      libdeflate_alloc_decompressor());
  if (!decompressor) throw std::bad_alloc();
  std::string text;
  text.resize_and_overwrite(byte_budget, [&](char* output, size_t /*capacity*/) -> size_t {
    size_t size = 0;
    const bool is_inflated =
        libdeflate_zlib_decompress(decompressor.get(), compressed.data(), compressed.size(), output,
                                   byte_budget, &size) == LIBDEFLATE_SUCCESS;
    byte_budget = is_inflated ? byte_budget - size : 0;
    return is_inflated ? size : 0;
  });
  return text;
}

// After the keyword, zTXt has a compression method. iTXt has a compression flag and method, a
// language tag and a translated keyword.
void read_png_text(std::string_view type, std::string_view content, size_t& inflate_budget,
                   Metadata& metadata) {
  const std::string_view keyword = consume_c_string(content);
  // ImageMagick stores binary profiles as hexadecimal text, which would exhaust the budget.
  if (content.empty() || keyword.starts_with("Raw profile type")) return;
  const bool is_compressed = type == "zTXt" || (type == "iTXt" && content[0] != 0);
  if (type == "zTXt") content.remove_prefix(1);
  if (type == "iTXt") {
    content.remove_prefix(std::min<size_t>(content.size(), 2));
    consume_c_string(content);
    consume_c_string(content);
  }
  const std::string inflated = is_compressed ? inflate_text(content, inflate_budget) : "";
  if (is_compressed) content = inflated;
  if (keyword == "XML:com.adobe.xmp") {
    metadata.set_xmp(content);
  } else {
    metadata.add_text_field(keyword, content);
  }
}

}  // namespace

void Metadata::set_xmp(std::string_view packet) {
  if (xmp.empty() && packet.size() <= kMaxMetadataTextBytes) xmp = packet;
}

void Metadata::set_c2pa(std::string_view manifest_store) {
  if (c2pa.empty() && manifest_store.size() <= kMaxC2paBytes) c2pa = manifest_store;
}

void Metadata::add_text_field(std::string_view name, std::string_view text) {
  if (name.size() > kMaxFieldNameBytes || text_fields.size() == kMaxTextFieldCount ||
      text.size() > kMaxMetadataTextBytes - text_byte_count)
    return;
  text_byte_count += text.size();
  // Removing NUL also converts the ASCII characters of UTF-16 text, in either byte order.
  std::string value(text);
  std::erase(value, '\0');
  text_fields.emplace(to_lower_case(name), std::move(value));
}

void Metadata::add_exif_fields(std::string_view exif) {
  constexpr size_t kModelTag = 0x0110;
  constexpr size_t kExifDirectoryTag = 0x8769;
  constexpr size_t kUserCommentTag = 0x9286;
  if (exif.starts_with("Exif") && exif.size() >= 6) exif.remove_prefix(6);
  const bool big_endian = exif.starts_with("MM");
  // A 12-byte directory entry consists of tag, type, count, and the value or its offset.
  const auto find_entry = [&](size_t directory, size_t tag) {
    const size_t entry_count = read_uint(exif, directory, 2, big_endian);
    for (size_t i = 0; i < entry_count; ++i) {
      const std::string_view entry = exif.substr(directory + 2 + 12 * i, 12);
      if (read_uint(entry, 0, 2, big_endian) == tag) return entry;
    }
    return ""sv;
  };
  const auto get_text = [&](std::string_view entry) {
    const size_t size = entry.empty() ? 0 : read_uint(entry, 4, 4, big_endian);
    return size <= 4 ? ""sv : exif.substr(read_uint(entry, 8, 4, big_endian), size);
  };
  try {
    const size_t first_directory = read_uint(exif, 4, 4, big_endian);
    // ComfyUI writes its "prompt" field into this tag.
    const std::string_view model = get_text(find_entry(first_directory, kModelTag));
    if (to_lower_case(model.substr(0, 7)) == "prompt:") add_text_field("prompt", model.substr(7));
    // Pillow's callers often write UserComment into the first directory.
    std::string_view comment = get_text(find_entry(first_directory, kUserCommentTag));
    if (const std::string_view entry = find_entry(first_directory, kExifDirectoryTag);
        comment.empty() && !entry.empty())
      comment = get_text(find_entry(read_uint(entry, 8, 4, big_endian), kUserCommentTag));
    for (const std::string_view encoding : {"UNICODE\0"sv, "ASCII\0\0\0"sv}) {
      if (comment.starts_with(encoding)) comment.remove_prefix(encoding.size());
    }
    if (!comment.empty()) add_text_field("usercomment", comment);
  } catch (const std::out_of_range&) {  // Malformed tags must not discard the other blocks.
  }
}

void read_jpeg_metadata(std::span<const uint8_t> bytes, Metadata& metadata) {
  constexpr int kApp1 = 0xe1;
  constexpr int kApp11 = 0xeb;
  constexpr std::string_view kXmpPrefix = "http://ns.adobe.com/xap/1.0/\0"sv;
  std::string manifest_store;
  std::string store_prefix;
  for_each_jpeg_segment(make_memory_reader(as_text(bytes)), [&](int marker, auto content) {
    if (marker == kApp1 && content.starts_with("Exif")) metadata.add_exif_fields(content);
    if (marker == kApp1 && content.starts_with(kXmpPrefix))
      metadata.set_xmp(content.substr(kXmpPrefix.size()));
    // Each segment of a JUMBF box has "JP", a 2-byte box ID, a 4-byte sequence number, and a copy
    // of the box's 8-byte header.
    if (marker != kApp11 || !content.starts_with("JP") || content.size() < 16) return;
    if (manifest_store.empty() && content.size() >= 28 && content.substr(20, 8) == "jumdc2pa") {
      store_prefix = content.substr(0, 4);
      manifest_store = content.substr(8);
    } else if (content.substr(0, 4) == store_prefix && manifest_store.size() <= kMaxC2paBytes) {
      manifest_store += content.substr(16);
    }
  });
  metadata.set_c2pa(manifest_store);
}

void read_png_metadata(std::span<const uint8_t> bytes, Metadata& metadata) {
  const std::string_view file = as_text(bytes);
  size_t inflate_budget = kMaxMetadataTextBytes;
  size_t text_count = 0;
  size_t exif_count = 0;
  for (size_t offset = 8, count = 0; count < kMaxSegmentCount; ++count) {
    const size_t length = read_uint(file, offset, 4);
    const std::string_view type = file.substr(offset + 4, 4);
    const std::string_view content = file.substr(offset + 8, length);
    if (type == "IEND" || content.size() < length) return;
    if (type == "caBX") metadata.set_c2pa(content);
    if (type == "eXIf" && ++exif_count == 1) metadata.add_exif_fields(content);
    if ((type == "tEXt" || type == "zTXt" || type == "iTXt") && ++text_count <= kMaxTextFieldCount)
      read_png_text(type, content, inflate_budget, metadata);
    offset += 12 + length;
  }
}

void read_webp_metadata(std::span<const uint8_t> bytes, Metadata& metadata) {
  const std::string_view file = as_text(bytes);
  size_t exif_count = 0;
  for (size_t offset = 12, count = 0; offset < file.size() && count < kMaxSegmentCount; ++count) {
    const size_t length = read_uint(file, offset + 4, 4, /*big_endian=*/false);
    const std::string_view type = file.substr(offset, 4);
    const std::string_view content = file.substr(offset + 8, length);
    if (content.size() < length) return;
    if (type == "C2PA") metadata.set_c2pa(content);
    if (type == "XMP ") metadata.set_xmp(content);
    if (type == "EXIF" && ++exif_count == 1) metadata.add_exif_fields(content);
    offset += 8 + length + length % 2;
  }
}

// After its header, the box has a UUID, 4 bytes of version and flags, a purpose, and an 8-byte
// offset.
void read_c2pa_box(std::span<const uint8_t> bytes, Metadata& metadata) {
  constexpr std::string_view kPrefix =
      "uuid\xd8\xfe\xc3\xd6\x1b\x0e\x48\x3c\x92\x97\x58\x28\x87\x7e\xc4\x81\0\0\0\0manifest\0"sv;
  for (const std::string_view box : split_boxes(as_text(bytes))) {
    if (box.substr(4).starts_with(kPrefix)) metadata.set_c2pa(box.substr(4 + kPrefix.size() + 8));
  }
}

}  // namespace patchcraft
