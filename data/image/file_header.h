// Reads the metadata of an image file without decoding its pixels.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/image/image.h"

namespace patchcraft {

// The transformations that display the stored pixels upright, applied in this order.
struct Orientation {
  bool transpose = false;
  bool flip_x = false;
  bool flip_y = false;

  bool operator==(const Orientation&) const = default;
};

// Returns the value of the EXIF Orientation tag, in [1, 8].
int get_exif_value(const Orientation& orientation);

// A field that is absent from the file, or malformed, keeps its default.
struct FileHeader {
  std::string format = {};
  int64_t width = 0;  // Width and height are read for JPEG and PNG only.
  int64_t height = 0;
  int jpeg_quality = 0;  // The libjpeg quality with the closest luma quantization table.
  Orientation orientation = {};
};

// Does not throw for a malformed or unreadable file. Opens only regular files.
FileHeader read_file_header(const std::string& path);

// Returns FileHeader::orientation for the contents of a file in memory.
Orientation read_orientation(std::span<const uint8_t> bytes);

Image apply_orientation(const Image& image, const Orientation& orientation);

}  // namespace patchcraft
