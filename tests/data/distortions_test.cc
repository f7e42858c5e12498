#include "data/image/distortions.h"

#include <fstream>

#include "data/image/decode.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("resizing, blurring and JPEG give the bytes of Pillow and SciPy") {
  const Image source = read_image("tests/fixtures/images/flat_and_noisy.png").image;
  std::ifstream rows("tests/fixtures/distortions.tsv");
  std::string kind;
  double first_parameter = 0;
  int64_t second_parameter = 0;
  int64_t width = 0;
  int64_t height = 0;
  int count = 0;
  for (uint64_t expected = 0;
       rows >> kind >> first_parameter >> second_parameter >> width >> height >> expected;
       ++count) {
    INFO(kind, " ", first_parameter, " ", second_parameter, " on ", width, "x", height);
    Image crop(width, height);
    fill_pixels(crop, [&](int64_t x, int64_t y, int64_t c) { return source.pixel(y, x)[c]; });
    const Image result =
        kind == "resize"
            ? resize_image(crop, static_cast<int64_t>(first_parameter), second_parameter)
        : kind == "lanczos" ? resize_image(crop, static_cast<int64_t>(first_parameter),
                                           second_parameter, Resampling::lanczos)
        : kind == "blur"    ? apply_gaussian_blur(crop, first_parameter)
                            : apply_jpeg_compression(crop, static_cast<int>(first_parameter));
    uint64_t checksum = 0;
    uint64_t index = 0;
    for (const uint8_t byte : result.bytes()) checksum += byte * (index++ % 65521 + 1);
    CHECK(checksum == expected);
  }
  CHECK(count > 130);
}

TEST_CASE("scale_image rounds the size down, and remove_alpha does not blend") {
  const Image scaled = scale_image(make_random_image(35, 2, 0), 0.3);
  CHECK(scaled.width() == 10);
  CHECK(scaled.height() == 1);
  Image transparent = make_random_image(5, 4, 1, /*has_alpha=*/true);
  transparent.pixel(2, 2)[3] = 0;
  CHECK(has_same_pixels(remove_alpha(std::move(transparent)), make_random_image(5, 4, 1)));
}

}  // namespace
}  // namespace patchcraft::tests
