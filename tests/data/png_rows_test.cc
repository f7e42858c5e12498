#include "data/image/codecs/png_rows.h"

#include <png.h>

#include "base/text.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

// Encodes with libpng, which selects from `filters`, in IDAT chunks of 50 bytes.
std::string encode_with_filters(const Image& image, int filters) {
  std::string bytes;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, uint8_t* data, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + count);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  png_set_filter(png, 0, filters);
  png_set_compression_buffer_size(png, 50);
  png_set_IHDR(png, info, image.width(), image.height(), 8,
               image.has_alpha() ? PNG_COLOR_TYPE_RGBA : PNG_COLOR_TYPE_RGB, 0, 0, 0);
  png_write_info(png, info);
  for (int64_t y = 0; y < image.height(); ++y) png_write_row(png, image.pixel(y));
  png_write_end(png, info);
  png_destroy_write_struct(&png, &info);
  return bytes;
}

bool read_rows(const std::string& bytes, Image& image) {
  return codecs::read_png_rows(as_bytes(bytes).subspan(bytes.find("IDAT") - 4), {}, image);
}

TEST_CASE("read_png_rows reverses every filter type") {
  Random random(0);
  for (uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    const int64_t width = 1 + random.sample_uniform_int(20);
    Image image = make_random_image(width, 1 + random.sample_uniform_int(9), seed, seed % 12 < 6);
    if (seed >= 30) {  // Few distinct values cause ties in the Paeth predictor.
      for (uint8_t& byte : image.bytes()) byte %= 4;
    }
    const int filters = seed % 6 == 5 ? PNG_ALL_FILTERS : PNG_FILTER_NONE << seed % 6;
    Image decoded(image.width(), image.height(), image.has_alpha());
    REQUIRE(read_rows(encode_with_filters(image, filters), decoded));
    CHECK(has_same_pixels(decoded, image));
  }
}

TEST_CASE("read_png_rows returns false for damaged data or a wrong row count") {
  Image image = make_random_image(9, 7, 0);
  const std::string bytes = encode_with_filters(image, PNG_ALL_FILTERS);
  for (size_t offset = bytes.find("IDAT") + 4; offset < bytes.rfind("IDAT") - 50; ++offset) {
    std::string damaged = bytes;
    damaged[offset] ^= 16;
    CHECK_FALSE(read_rows(damaged, image));
    CHECK_FALSE(read_rows(bytes.substr(0, offset), image));
  }
  for (const int64_t height : {6, 8}) {
    Image other(9, height);
    CHECK_FALSE(read_rows(bytes, other));
  }
}

}  // namespace
}  // namespace patchcraft::tests
