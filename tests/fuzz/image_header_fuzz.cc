// Parses the input as an image file, with this project's own parsers: signatures, headers and EXIF
// data, BMP, PNG rows, and the error recovery for JPEG and GIF.
#include <libdeflate.h>
#include <png.h>

#include "data/image/decode.h"
#include "data/image/file_header.h"
#include "data/image/signatures.h"
#include "tests/fuzz/support.h"

// stb must be memory-safe on the normalized BMP files, so it is compiled with the sanitizers too.
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#include <stb/stb_image.h>

namespace patchcraft::fuzz {

namespace {

// Without this, almost every mutation would fail a CRC check.
std::string repair_checksums(std::string png) {
  for (size_t offset = 8; offset + 12 <= png.size();) {
    auto* chunk = reinterpret_cast<uint8_t*>(&png[offset]);
    const size_t length = png_get_uint_32(chunk);
    offset += 12 + length;
    if (offset <= png.size())
      png_save_uint_32(chunk + 8 + length, libdeflate_crc32(0, chunk + 4, 4 + length));
  }
  return png;
}

}  // namespace

void fuzz_input(std::string_view input) {
  const FileHeader header = read_file_header(write_memory_file(input));
  check_invariant(header.format == identify_format(as_bytes(input)), "a header names the format");
  check_invariant(header.width >= 0 && header.height >= 0, "a size is not negative");
  check_invariant(header.jpeg_quality >= 0 && header.jpeg_quality <= 100,
                  "a quality is at most 100");
  check_invariant(read_orientation(as_bytes(input)) == header.orientation,
                  "a buffer has the orientation of its file");
  const std::string& format = header.format;
  if (format != "png" && format != "bmp" && format != "jpeg" && format != "gif") return;

  constexpr int64_t kMaxPixels = 1 << 14;
  const std::string file = format == "png" ? repair_checksums(std::string(input)) : "";
  is_accepted([&] {
    const Image image = decode_image(as_bytes(format == "png" ? file : input), {kMaxPixels}).image;
    check_invariant(image.width() * image.height() <= kMaxPixels, "the pixel limit holds");
  });
}

}  // namespace patchcraft::fuzz
