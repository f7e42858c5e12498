// Extracts the metadata blocks of an image file, without interpreting them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

namespace patchcraft {

// The limit for an XMP packet, and for the sum of a file's text fields after decompression.
inline constexpr size_t kMaxMetadataTextBytes = size_t{4} << 20;

// A block that exceeds its limit is ignored entirely, since a prefix could have another meaning.
struct Metadata {
  std::string xmp = {};
  std::string c2pa = {};  // The manifest store: one JUMBF box.

  // PNG text chunks and EXIF text tags, by lower-case name.
  std::map<std::string, std::string, std::less<>> text_fields = {};
  size_t text_byte_count = 0;

  void set_xmp(std::string_view packet);
  void set_c2pa(std::string_view manifest_store);
  void add_text_field(std::string_view name, std::string_view text);

  // Adds the tags in which generators store parameters. `exif` may also be a whole TIFF file.
  void add_exif_fields(std::string_view exif);
};

// Each may throw std::out_of_range for a truncated file; `metadata` keeps the preceding blocks.
// codecs.h declares the functions for the formats that need an optional library.
void read_jpeg_metadata(std::span<const uint8_t> bytes, Metadata& metadata);
void read_png_metadata(std::span<const uint8_t> bytes, Metadata& metadata);
void read_webp_metadata(std::span<const uint8_t> bytes, Metadata& metadata);

// Reads the C2PA box of a HEIF or AVIF file, which neither libheif nor libavif returns.
void read_c2pa_box(std::span<const uint8_t> bytes, Metadata& metadata);

}  // namespace patchcraft
