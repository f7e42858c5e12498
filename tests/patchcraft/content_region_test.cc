#include "patchcraft/detection/content_region.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "data/image/distortions.h"
#include "data/image/small_images.h"
#include "patchcraft/detection/attribution.h"
#include "patchcraft/report/panels.h"

#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

Image make_photo(int64_t width, int64_t height, uint64_t seed) {
  return resize_image(make_random_image(width / 3, height / 3, seed), width, height);
}

Region get_whole_region(const Image& image) {
  return {0, 0, image.width(), image.height()};
}

// Returns `photo` at (left, top) on a grey page. With `has_text`, lines of vertical strokes fill
// the page except within 12 pixels of the photo.
Image make_page(const Image& photo, int64_t left, int64_t top, int64_t width, int64_t height,
                int background, bool has_text = false) {
  Image page(width, height);
  fill_pixels(page, [&](int64_t x, int64_t y, int64_t c) -> int {
    const int64_t distance =
        std::max({left - x, x - left - photo.width() + 1, top - y, y - top - photo.height() + 1});
    if (distance <= 0) return photo.pixel(y - top, x - left)[c];
    const bool is_stroke = has_text && distance > 12 && y % 20 < 10 && x % 5 == 0;
    return is_stroke ? 255 - background : background;
  });
  return page;
}

TEST_CASE("property: the content region of a page is its photo, exactly unless compressed") {
  Random random(0);
  for (int iteration = 0; iteration < 24; ++iteration) {
    CAPTURE(iteration);
    const auto sample_margin = [&] {
      return random.sample_uniform_int(4) == 0 ? 0 : 44 + random.sample_uniform_int(100);
    };
    const Region expected{sample_margin(), sample_margin(), 100 + random.sample_uniform_int(60),
                          100 + random.sample_uniform_int(60)};
    const int64_t width = expected.x + expected.width + sample_margin();
    const int64_t height = expected.y + expected.height + sample_margin();
    const Image photo = make_photo(expected.width, expected.height, iteration);
    const Image page = make_page(photo, expected.x, expected.y, width, height, iteration % 2 * 255,
                                 /*has_text=*/iteration % 4 < 2);
    CHECK(find_content_region(page) == expected);
    CHECK(has_same_pixels(crop_image(page, expected), photo));
    CHECK(find_content_region(photo) == get_whole_region(photo));

    const Region actual = find_content_region(apply_jpeg_compression(page, 85));
    CHECK(std::max({std::abs(actual.x - expected.x), std::abs(actual.y - expected.y),
                    std::abs(actual.width - expected.width),
                    std::abs(actual.height - expected.height)}) <= 8);
  }
}

TEST_CASE("property: the content region of random rectangles is inside the image") {
  Random random(1);
  int cropped_count = 0;
  for (int iteration = 0; iteration < 40; ++iteration) {
    const auto sample_length = [&] { return 1 + random.sample_uniform_int(300); };
    const Image photo = make_random_image(sample_length(), sample_length(), iteration);
    Image page = make_page(photo, sample_length() / 8, sample_length() / 8, 60 + sample_length(),
                           60 + sample_length(), 255);
    report::fill_rectangle(page, {sample_length(), sample_length()}, sample_length(),
                           sample_length(), report::kBlue);
    const Region region = find_content_region(page);
    if (region == get_whole_region(page)) continue;
    ++cropped_count;
    CHECK((region.x >= 0 && region.x + region.width <= page.width()));
    CHECK((region.y >= 0 && region.y + region.height <= page.height()));
    CHECK_FALSE(is_too_small(region.width, region.height));
  }
  CHECK(cropped_count > 5);
}

TEST_CASE("a small inset beside a large cut-out subject is not the content region") {
  const Image photo = make_photo(560, 400, 0);
  Image image(560, 400);
  fill_pixels(image, [&](int64_t x, int64_t y, int64_t c) {
    const bool is_subject = std::hypot(x - 200, y - 200) < 180;
    const bool is_inset = x >= 420 && x < 530 && y >= 250 && y < 360;
    return is_subject || is_inset ? photo.pixel(y, x)[c] : 255;
  });
  CHECK(find_content_region(image) == get_whole_region(image));
}

TEST_CASE("a flat sky, a studio background, a thin frame and a page of text are not cropped") {
  const Image photo = make_photo(300, 300, 0);
  const auto make_masked_photo = [&](const auto& is_background) {
    Image image(300, 300);
    fill_pixels(image, [&](int64_t x, int64_t y, int64_t c) {
      return is_background(x, y) ? 255 : photo.pixel(y, x)[c];
    });
    return image;
  };
  const Region whole = get_whole_region(photo);
  CHECK(find_content_region(make_masked_photo(
            [](int64_t x, int64_t y) { return y < 100 + std::abs(x - 150) / 5; })) == whole);
  const Image studio_photo =
      make_masked_photo([](int64_t x, int64_t y) { return std::hypot(x - 150, y - 150) > 90; });
  CHECK(find_content_region(studio_photo) == whole);
  CHECK(find_content_region(make_page(photo, 16, 16, 300, 300, 0)) == whole);
  CHECK(find_content_region(make_page(make_photo(60, 60, 0), 50, 50, 300, 300, 255, true)) ==
        whole);
  // The photo's own background belongs to the region.
  CHECK(find_content_region(make_page(studio_photo, 40, 50, 400, 400, 0)) ==
        Region{40, 50, 300, 300});
}

TEST_CASE("a photograph in a page has the logit that it has alone, except with Policy::benchmark") {
  const Image photo = make_photo(120, 100, 0);
  const Image page = make_page(photo, 150, 40, 300, 200, 255, /*has_text=*/true);
  const Detector detector(make_random_model({32, 64}), {.views = 3});
  const Detection detection = detector.detect(page);
  CHECK(detection.logit.value() == detector.detect(photo).logit.value());
  CHECK(detection.region == Region{150, 40, 120, 100});
  CHECK(detection.view_count == 3);
  const Detection benchmark =
      Detector(make_random_model({32, 64}), {.views = 3, .policy = Policy::benchmark}).detect(page);
  CHECK(benchmark.region == get_whole_region(page));
  CHECK(benchmark.logit.value() != detection.logit.value());
}

TEST_CASE("the attribution map of a rotated page is aligned with the upright photo") {
  const Image page = make_page(make_photo(120, 100, 0), 160, 20, 300, 200, 255);
  const Orientation orientation{.transpose = true, .flip_x = true};
  const Image stored = apply_orientation(page, {.transpose = true, .flip_y = true});
  const Model model = make_random_model({32, 64});
  const Explanation explanation = explain_image(stored, model, {}, 8, orientation);
  REQUIRE(explanation.detection.region == Region{160, 20, 120, 100});
  const AttributionMap map = compute_attribution_map(explanation, 32, 15, 10);
  double region_coverage = 0;
  for (int row = 1; row < 6; ++row) {
    for (int column = 8; column < 14; ++column) region_coverage += map.coverage[row * 15 + column];
  }
  CHECK(region_coverage == doctest::Approx(1));

  const report::Panels actual = report::draw_panels(stored, orientation, explanation, model, 300);
  const report::Panels expected =
      report::draw_panels(page, {}, explain_image(page, model, {}, 8), model, 300);
  for (const size_t i : {0, 1})
    CHECK(has_same_pixels(actual.image_panels.at(i).image, expected.image_panels.at(i).image));
}

}  // namespace
}  // namespace patchcraft::tests
