#include "data/image/decode.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/text.h"
#include "data/image/signatures.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

const std::string kImageDirectory = "tests/fixtures/images/";

bool is_readable_format(const std::string& bytes) {
  const std::vector<std::string_view> formats = list_readable_formats();
  return std::ranges::contains(formats, identify_format(as_bytes(bytes)));
}

std::string get_decode_error(const std::string& bytes, int64_t max_pixels = kDefaultMaxPixels) {
  return get_error_message([&] { decode_image(as_bytes(bytes), {max_pixels}); });
}

// Calls body(name, bytes) on each fixture that this build reads; for the others, the error must
// name the package.
void for_each_fixture(const std::function<void(const std::string&, const std::string&)>& body) {
  for (const auto& entry : std::filesystem::directory_iterator(kImageDirectory)) {
    const std::string name = entry.path().filename();
    const std::string bytes = read_text_file(entry.path());
    INFO(name);
    if (is_readable_format(bytes)) {
      body(name, bytes);
    } else {
      CHECK(get_decode_error(bytes) == Containing{"install lib"});
    }
  }
}

// The checksum and quadrant means of tools/reference/export_fixtures.py.
struct PixelSummary {
  explicit PixelSummary(const Image& image) {
    uint64_t index = 0;
    double counts[4] = {};
    for (int64_t y = 0; y < image.height(); ++y) {
      for (int64_t x = 0; x < image.width(); ++x) {
        const uint8_t* pixel = image.pixel(y, x);
        const int alpha = image.has_alpha() ? pixel[3] : 255;
        const int quadrant = (2 * y >= image.height() ? 2 : 0) + (2 * x >= image.width() ? 1 : 0);
        ++counts[quadrant];
        for (int c = 0; c < 4; ++c) {
          const int value = alpha == 0 ? 0 : c == 3 ? alpha : pixel[c];
          checksum += value * (index++ % 65521 + 1);
          means[4 * quadrant + c] += value;
        }
      }
    }
    for (int i = 0; i < 16; ++i) means[i] /= counts[i / 4];
  }

  uint64_t checksum = 0;
  double means[16] = {};
};

void check_row(const Image& image, std::istream& row) {
  int64_t width = 0;
  int64_t height = 0;
  std::string checksum;
  row >> width >> height >> checksum;
  REQUIRE(image.width() == width);
  REQUIRE(image.height() == height);
  const PixelSummary summary(image);
  if (checksum != "-") {
    CHECK(std::to_string(summary.checksum) == checksum);
    return;
  }
  for (const double mean : summary.means) {
    double expected = -1;
    row >> expected;
    CHECK(std::abs(mean - expected) < 2);
  }
}

// Returns the number of files compared. `unsupported_names` are files that only Pillow reads.
int compare_with_pillow(const std::string& table_path, const std::string& directory,
                        const std::set<std::string>& unsupported_names) {
  std::ifstream lines(table_path);
  int compared_count = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream row(line);
    std::string name;
    row >> name;
    INFO(name);
    const std::string bytes = read_text_file(directory + name);
    if (line.ends_with("refused") || unsupported_names.contains(name)) {
      CHECK(get_decode_error(bytes) != "no error");
    } else if (is_readable_format(bytes)) {
      check_row(decode_image(as_bytes(bytes)).image, row);
      ++compared_count;
    }
  }
  return compared_count;
}

TEST_CASE("every format decodes to Pillow's pixels") {
  CHECK(compare_with_pillow("tests/fixtures/images.tsv", kImageDirectory, {}) >= 12);
}

TEST_CASE("the public test images decode to Pillow's pixels, or are rejected" *
          doctest::skip(!has_external_test_data())) {
  const std::set<std::string> unsupported_names = {
      "jpegsuite/lossless_huffman_32x32x8_grayscale.jpg",
      "jpegsuite/lossless_huffman_32x32x8_rgb_interleaved.jpg", "libjpeg-turbo/testorig.ppm",
      "pngsuite/xcsn0g01.png"};
  CHECK(compare_with_pillow("tests/fixtures/public_images.tsv",
                            get_external_data_path("images/formats/"), unsupported_names) > 200);
}

TEST_CASE("only an animation has a note") {
  for_each_fixture([](const std::string& name, const std::string& bytes) {
    CHECK(decode_image(as_bytes(bytes)).note ==
          (name.starts_with("animated") ? "first frame of an animation" : ""));
  });
}

TEST_CASE("a truncated file is rejected or has a note, unless its pixel data are complete") {
  for_each_fixture([](const std::string& /*name*/, const std::string& bytes) {
    const Image expected = decode_image(as_bytes(bytes)).image;
    for (size_t size = bytes.size() - 1; size > 0;
         size -= std::min(size, 1 + (bytes.size() - size) / 8)) {
      INFO("truncated to ", size);
      const std::string truncated = bytes.substr(0, size);
      if (get_decode_error(truncated) != "no error") continue;
      const DecodedImage decoded = decode_image(as_bytes(truncated));
      CHECK((decoded.note.contains("truncated") || has_same_pixels(decoded.image, expected)));
    }
  });
  for (const std::string name : {"baseline.jpg", "progressive.jpg", "restarts.jpg", "rgb.png"}) {
    const std::string bytes = read_text_file(kImageDirectory + name);
    CHECK(get_decode_error(bytes.substr(0, bytes.size() * 3 / 4)) == Containing{"truncated"});
  }
}

TEST_CASE("trailing data, a missing end marker or header padding do not change a JPEG's pixels") {
  const std::string bytes = read_text_file(kImageDirectory + "baseline.jpg");
  const size_t scan = bytes.find("\xff\xda");
  for (const std::string& irregular : {bytes + "a video follows", bytes.substr(0, bytes.size() - 2),
                                       bytes.substr(0, scan) + "junk" + bytes.substr(scan)}) {
    CHECK(has_same_pixels(decode_image(as_bytes(irregular)).image,
                          decode_image(as_bytes(bytes)).image));
  }
}

TEST_CASE("a JPEG with many lost rows, or with too many scans, is rejected") {
  const std::string bytes = read_text_file(kImageDirectory + "baseline.jpg");
  CHECK(get_decode_error(bytes.substr(0, bytes.size() * 3 / 4) + "\xff\xd9") ==
        Containing{"Corrupt JPEG"});

  std::string progressive = read_text_file(kImageDirectory + "progressive.jpg");
  const size_t scan = progressive.find("\xff\xda");
  progressive[scan + 13] = 0;  // At full precision, a scan may be repeated.
  const std::string first_scan =
      progressive.substr(scan, progressive.find("\xff\xc4", scan) - scan);
  for (int i = 0; i < 1000; ++i) progressive.insert(scan, first_scan);
  CHECK(get_decode_error(progressive) == Containing{"over 200 scans"});
}

TEST_CASE("an image over the pixel limit is rejected") {
  for_each_fixture([](const std::string& /*name*/, const std::string& bytes) {
    CHECK(get_decode_error(bytes, 47 * 35 - 1) == Containing{"--max-pixels"});
  });
  std::string oversized = read_text_file(kImageDirectory + "baseline.jpg");
  oversized.replace(oversized.find("\xff\xc0") + 5, 4, "\xf0\0\xf0\0"s);
  CHECK(get_decode_error(oversized) == Containing{"61440x61440 is over the limit"});
}

TEST_CASE("a damaged file gives pixels or a std::runtime_error") {
  for_each_fixture([](const std::string& name, const std::string& bytes) {
    if (name.ends_with("heic") || name.ends_with("avif"))
      return;  // Those would only test their libraries.
    Random random(bytes.size());
    int rejected_count = 0;
    for (int i = 0; i < 100; ++i) {
      try {
        decode_image(as_bytes(mutate_bytes(bytes, random)), {1'000'000});
      } catch (const std::runtime_error&) {
        ++rejected_count;
      }
    }
    CHECK(rejected_count > 0);
  });
}

TEST_CASE("input that is not a readable image is rejected with the cause") {
  CHECK(get_decode_error("") == "the file is empty");
  CHECK(get_decode_error("BMW dealers near me, sorted by distance") == Containing{"not an image"});
  CHECK(get_decode_error("\0\0\0\x18"s + "ftypmp42\0\0\0\0mp42isom"s) ==
        Containing{"not an image"});
  CHECK(get_decode_error("P6\n1 1\n255\nabc") == Containing{"unsupported format PPM"});
  CHECK(get_decode_error("II*\0\x10\0\0\0CR\2\0"s) == Containing{"camera raw"});
}

TEST_CASE("a run-length encoded BMP is read" * doctest::skip(!PATCHCRAFT_HAS_BMP)) {
  const auto decode_red_channel = [](uint32_t depth, const std::string& runs) {
    std::vector<uint32_t> words = {0, 0, 54 + 16, 40, 5, 2, 1 | depth << 16, depth == 8 ? 1U : 2U,
                                   0, 0, 0,       4,  0};
    for (uint32_t index = 0; index < 4; ++index) words.push_back(index << 16);  // Red = index.
    const std::string bytes =
        "BM" + std::string(reinterpret_cast<char*>(words.data()), 4 * words.size()) + runs;
    const Image image = decode_image(as_bytes(bytes)).image;
    std::string digits;
    for (size_t i = 0; i < image.bytes().size(); i += 3) digits += std::to_string(image.bytes()[i]);
    return digits;
  };
  // The lower row comes first.
  CHECK(decode_red_channel(8, "\0\3\1\2\3\0\2\1\0\0\0\2\1\0\3\2\0\1"s) == "0222012311");
  CHECK(decode_red_channel(4, "\0\3\x12\x30\2\x11\0\0\5\x23\0\1"s) == "2323212311");
}

TEST_CASE("every BMP header gives the same pixels" * doctest::skip(!PATCHCRAFT_HAS_BMP)) {
  const std::string original = read_text_file(kImageDirectory + "rgb.bmp");
  for (const int size : {52, 56, 64, 108, 124}) {
    std::string bytes = original;
    bytes.insert(54, size - 40 + 20, '\0');  // And a gap before the pixels.
    bytes[10] = static_cast<char>(14 + size + 20);
    bytes[14] = static_cast<char>(size);
    CHECK(has_same_pixels(decode_image(as_bytes(bytes)).image,
                          decode_image(as_bytes(original)).image));
  }
  // The 12-byte core header, a palette of two colors, and an out-of-range index.
  const std::string core_header_file =
      "BM\0\0\0\0\0\0\0\0\x20\0\0\0\x0c\0\0\0\3\0\1\0\1\0\x08\0cbaCBA\1\0\7\0"s;
  CHECK(as_text(decode_image(as_bytes(core_header_file)).image.bytes()) == "ABCabc\0\0\0"s);
}

TEST_CASE("a TIFF with truncated JPEG data is rejected" * doctest::skip(!PATCHCRAFT_HAS_TIFF)) {
  std::string bytes = read_text_file(kImageDirectory + "jpeg.tiff");
  bytes.replace(bytes.find("\xff\xda") + 100, 2, "\xff\xd9");
  CHECK(get_decode_error(bytes) == Containing{"Corrupt JPEG"});
}

TEST_CASE("encode_png and decode_image round-trip") {
  for (const bool has_alpha : {false, true}) {
    const Image image = make_random_image(37, 5, 0, has_alpha);
    CHECK(has_same_pixels(decode_image(as_bytes(encode_png(image))).image, image));
  }
}

}  // namespace
}  // namespace patchcraft::tests
