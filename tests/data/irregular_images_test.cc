// Decoding of damaged and unusual image files.
#if PATCHCRAFT_HAS_TIFF
#include <tiffio.h>
#endif

#include <algorithm>
#include <string>

#include "base/text.h"
#include "data/dataset/version1.h"
#include "data/image/decode.h"
#include "data/image/signatures.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

std::string read_fixture(const std::string& name) {
  return read_text_file("tests/fixtures/" + name);
}

DecodedImage decode_bytes(const std::string& bytes) {
  return decode_image(as_bytes(bytes));
}

std::string get_decode_error(const std::string& bytes, const DecodeLimits& limits = {}) {
  return get_error_message([&] { decode_image(as_bytes(bytes), limits); });
}

bool are_rows_equal(const Image& first, int64_t first_y, const Image& second, int64_t second_y) {
  return std::equal(first.pixel(first_y), first.pixel(first_y + 1), second.pixel(second_y));
}

TEST_CASE("a JPEG that lacks its last bytes has a note, and its lost rows are concealed") {
  const std::string bytes = encode_jpeg(make_random_image(64, 256, 0), 90);
  const Image expected = decode_bytes(bytes).image;
  const DecodedImage decoded = decode_bytes(bytes.substr(0, bytes.size() - 200));
  CHECK(decoded.note == Containing{"damaged (truncated) file: 16 of 256 rows are lost"});
  REQUIRE(decoded.image.height() == 256);
  for (int y = 0; y < 239; ++y) CHECK(are_rows_equal(decoded.image, y, expected, y));
  for (int i = 0; i < 16; ++i)
    CHECK(are_rows_equal(decoded.image, 240 + i, decoded.image, 239 - i));

  CHECK(decode_bytes(bytes.substr(0, bytes.size() * 9 / 10)).note == Containing{"32 of 256"});
  CHECK(get_decode_error(bytes.substr(0, bytes.size() * 8 / 10)) == Containing{"truncated"});
}

TEST_CASE("damage to a JPEG with restart markers loses only that interval") {
  // Repeats the fixture's first interval, one row of MCUs, for an image of 256 rows.
  const std::string fixture = read_fixture("images/restarts.jpg");
  const size_t data_offset = fixture.find("\xff\xda") + 14;
  const std::string interval = fixture.substr(data_offset, fixture.find("\xff\xd0") - data_offset);
  for (const int damaged_index : {0, 7, 15}) {
    std::string bytes = fixture.substr(0, data_offset);
    bytes.replace(bytes.find("\xff\xc0") + 5, 2, "\1\0"s);
    for (int i = 0; i < 16; ++i) {
      bytes += i == damaged_index ? interval.substr(0, 1) : interval;
      bytes += {'\xff', static_cast<char>(i < 15 ? 0xd0 + i % 8 : 0xd9)};
    }
    const DecodedImage decoded = decode_bytes(bytes);
    CHECK(decoded.note == Containing{"damaged file: 16 of 256 rows are lost"});
    const int lost_y = 16 * damaged_index;
    CHECK(are_rows_equal(decoded.image, lost_y + 3, decoded.image, (lost_y + 256 - 4) % 256));
  }
}

TEST_CASE("bytes left after a JPEG scan give a note, and bytes in its header give none") {
  for (const std::string name : {"baseline.jpg", "progressive.jpg"}) {
    const std::string bytes = read_fixture("images/" + name);
    const DecodedImage padded =
        decode_bytes(std::string(bytes).insert(bytes.size() - 2, std::string(20, '\0')));
    CHECK(padded.note == Containing{"extraneous bytes"});
    CHECK(has_same_pixels(padded.image, decode_bytes(bytes).image));
    CHECK(decode_bytes(std::string(bytes).insert(bytes.find("\xff\xda"), "junk")).note.empty());
  }
}

TEST_CASE("an invalid marker after the last row of a JPEG gives a note") {
  const std::string bytes = read_fixture("images/baseline.jpg");
  const DecodedImage decoded = decode_bytes(bytes.substr(0, bytes.size() - 2) + bytes);
  CHECK(decoded.note == Containing{"possibly damaged"});
  CHECK(has_same_pixels(decoded.image, decode_bytes(bytes).image));
}

TEST_CASE("a progressive JPEG needs all its scans, but no end marker") {
  const std::string bytes = read_fixture("images/progressive.jpg");
  const DecodedImage decoded = decode_bytes(bytes.substr(0, bytes.size() - 2));
  CHECK(decoded.note.empty());
  CHECK(has_same_pixels(decoded.image, decode_bytes(bytes).image));
  for (size_t offset = 0; (offset = bytes.find("\xff\xda", offset + 1)) != bytes.npos;)
    CHECK(get_decode_error(bytes.substr(0, offset)) == Containing{"truncated"});
}

TEST_CASE("irregular GIF files are read" * doctest::skip(!PATCHCRAFT_HAS_GIF)) {
  // 2 x 1 pixels with the indices 1 and 0.
  const std::string header = "GIF89a\2\0\1\0\x80\0\0abcABC"s;
  const std::string frame = ",\0\0\0\0\2\0\1\0\0\2\2\x0c\x0a"s;
  for (const std::string& bytes : {header + frame + "\0;"s, header + "\0\7"s + frame + "\0;"s,
                                   header + frame, header + frame + ";"}) {
    const DecodedImage decoded = decode_bytes(bytes);
    CHECK(as_text(decoded.image.bytes()) == "ABC\377abc\377");
    CHECK(decoded.note.empty());
  }
  const DecodedImage gray = decode_bytes("GIF89a\2\0\1\0\0\0\0"s + frame + "\0;"s);
  CHECK(as_text(gray.image.bytes()) == "\1\1\1\xff\0\0\0\xff"s);
  CHECK(gray.note == Containing{"no palette"});
  CHECK(get_decode_error(header + frame.substr(0, frame.size() - 1)) == Containing{"truncated"});
}

TEST_CASE("AVIF files with a large width or invalid metadata are read" *
          doctest::skip(!PATCHCRAFT_HAS_AVIF)) {
  CHECK(decode_bytes(read_fixture("irregular_images/wide.avif")).image.width() == 33000);
  std::string bytes = read_fixture("irregular_images/xmp_outside_file.avif");
  CHECK(decode_bytes(bytes).image.width() == 128);
  CHECK(get_decode_error(bytes.replace(bytes.find("pict"), 4, "none")) == Containing{"hdlr"});
}

TEST_CASE("a HEIC grid needs every tile, and is the same for any thread count" *
          doctest::skip(!PATCHCRAFT_HAS_HEIF)) {
  const std::string bytes = read_fixture("irregular_images/grid.heic");
  const Image image = decode_bytes(bytes).image;
  CHECK(image.width() == 128);
  CHECK(has_same_pixels(decode_image(as_bytes(bytes), {.thread_count = 3}).image, image));
  for (const int thread_count : {1, 3}) {
    CHECK(get_decode_error(bytes.substr(0, bytes.size() - 20), {.thread_count = thread_count}) ==
          Containing{"truncated"});
  }
}

TEST_CASE("the canvas of a HEIC grid is limited, whatever size the file declares" *
          doctest::skip(!PATCHCRAFT_HAS_HEIF)) {
  std::string bytes = read_fixture("irregular_images/grid.heic");
  // The grid's description: one row, two columns, and a canvas of 128 x 64.
  bytes.replace(bytes.find("\0\0\0\1\0\x80\0\x40"s) + 4, 4, "\x20\0\x20\0"s);
  CHECK(get_decode_error(bytes, {.max_pixels = 100'000}) == Containing{"--max-pixels"});
}

#if PATCHCRAFT_HAS_TIFF
TEST_CASE("reading a TIFF neither replaces nor calls the application's libtiff handler") {
  static int call_count = 0;
  const TIFFErrorHandler handler = [](const char*, const char*, va_list) { ++call_count; };
  const TIFFErrorHandler default_handler = TIFFSetErrorHandler(handler);
  CHECK(get_decode_error("II*\0\x08\0\0\0\0\0\0\0\0\0"s) == Containing{"directory"});
  CHECK(call_count == 0);
  CHECK((TIFFSetErrorHandler(default_handler) == handler));
}
#endif

TEST_CASE("an image in an unsupported format is recognized, and the error names the format") {
  CHECK(get_decode_error("\x89PNG\r\n\x1a\n\0\0\0\4CgBI"s) == Containing{"Apple's CgBI"});
  CHECK(get_decode_error("\xff\x4f\xff\x51\0\x2f"s) == Containing{"format JPEG 2000"});
  CHECK(get_decode_error("qoif\0\0\1\0"s) == Containing{"format QOI"});
  CHECK(get_decode_error("#?RADIANCE\n") == Containing{"format Radiance HDR"});
  for (const std::string& start : {"FUJIFILMCCD-RAW 0201"s, "IIRO\x08\0\0\0"s, "IIU\0\x18\0\0\0"s})
    CHECK(get_decode_error(start) == Containing{"format camera raw"});
  for (const char* name : {"a.JXL", "a.j2k", "a.psb", "a.PEF", "a.svg", "a.dcm", "a.ico"})
    CHECK(has_image_extension(name));
  for (const char* name : {"a.txt", "a.json", "a.mp4", "a.xmp"}) CHECK(!has_image_extension(name));
}

TEST_CASE("a run with a version 1 checkpoint keeps its files when more formats are recognized") {
  const TemporaryDirectory directory;
  directory.write("real/a.png", "");
  directory.write("real/b.pef", "II*\0"s);
  directory.write("real/c.svg", "<svg/>");
  directory.write("real/d", "qoif\0"s);
  const Dataset data = find_dataset_v1(directory.path());
  REQUIRE(data.size() == 2);
  CHECK(data.samples[1].path == "real/b.pef");
}

}  // namespace
}  // namespace patchcraft::tests
