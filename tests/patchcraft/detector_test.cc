#include "patchcraft/detection/detector.h"

#include <cmath>
#include <utility>

#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

// Small mosaics keep these tests fast.
Model make_small_model() {
  return make_random_model({32, 64});
}

Detection classify_views(const std::vector<double>& logits,
                         const std::optional<Calibration>& calibration = {}) {
  return classify_logits(logits, calibration);
}

TEST_CASE("without a calibration the views must agree") {
  const Detection unanimous = classify_views({1, 5});
  CHECK(unanimous.verdict == Verdict::generated);
  CHECK(unanimous.logit == 3);
  CHECK(unanimous.spread == 2);
  CHECK_FALSE(unanimous.probability.has_value());
  CHECK(classify_views({-1, 0}).verdict == Verdict::real);
  CHECK(classify_views({-0.1, 9, 9}).verdict == Verdict::inconclusive);
  CHECK(classify_views({1, std::nan("")}).verdict == Verdict::error);
  CHECK(name_of(classify_views({-1, 1}).reason_code) == std::string("views_disagree"));
  CHECK(name_of(classify_views({std::nan("")}).reason_code) == std::string("non_finite_output"));
}

TEST_CASE("a calibration gives a probability, and its thresholds give the verdict") {
  const Calibration calibration{
      .scale = 2, .offset = -2, .lower_threshold = 0.5, .upper_threshold = 3};
  CHECK(classify_views({-1, 9}, calibration).verdict == Verdict::generated);
  CHECK(classify_views({0.4}, calibration).verdict == Verdict::real);
  CHECK(classify_views({3}, calibration).reason == Containing{"calibrated band"});
  CHECK(name_of(classify_views({3}, calibration).reason_code) == std::string("inside_band"));
  CHECK(classify_views({1}, calibration).probability == 0.5);
}

TEST_CASE("the detector abstains on unsupported images, and still reports the logit") {
  const Detector detector(make_small_model(), {.views = 1});
  const auto get_reason = [&](const Image& image, bool has_logit = true) {
    const Detection result = detector.detect(image);
    CHECK(result.logit.has_value() == has_logit);
    CHECK((result.verdict == Verdict::inconclusive) == !result.reason.empty());
    CHECK((result.reason_code == ReasonCode::none) == result.reason.empty());
    return result.reason.empty() ? "" : name_of(result.reason_code) + (": " + result.reason);
  };
  CHECK(get_reason(make_random_image(96, 96, 0)).empty());
  CHECK(get_reason(make_random_image(95, 300, 0)) == Containing{"too_small: too small"});
  CHECK(get_reason(make_random_image(300, 31, 0), false) == Containing{"too small"});

  // With stripes of width w, a fraction of about 0.75 / w of the neighbouring pixels differ by 1.
  Image image(128, 128);
  fill_pixels(image, [](int64_t x, int64_t, int64_t c) { return 50 * c + x / 2 % 2; });
  CHECK(get_reason(image) == Containing{"no_texture: no texture"});
  fill_pixels(image, [](int64_t x, int64_t, int64_t c) { return 50 * c + x % 2; });
  CHECK(get_reason(image).empty());

  fill_pixels(image, [](int64_t x, int64_t y, int64_t) { return x * y % 256; });
  CHECK(get_reason(image) == Containing{"greyscale: greyscale"});
  Model validated = make_small_model();
  validated.is_validated_on_greyscale = true;
  CHECK(Detector(std::move(validated), {.views = 1}).detect(image).reason.empty());

  Image cutout(200, 200, /*has_alpha=*/true);
  const auto set_alpha_mask = [&](const auto& is_opaque) {
    fill_pixels(cutout, [&](int64_t x, int64_t y, int64_t c) {
      return c < 3 ? x * y + 9 * c : is_opaque(x, y) ? 255 : 0;
    });
  };
  set_alpha_mask([](int64_t x, int64_t y) { return x < 96 && y < 96; });
  CHECK(get_reason(cutout).empty());
  set_alpha_mask([](int64_t x, int64_t y) { return x < 96 && y < 95; });
  CHECK(get_reason(cutout) == Containing{"too_transparent: too transparent"});
  set_alpha_mask([](int64_t x, int64_t) { return x % 20 != 0; });
  CHECK(get_reason(cutout, false) == Containing{"too_transparent: no opaque square"});
}

TEST_CASE("the logit ignores an opaque alpha channel and the colour of transparent pixels") {
  const Detector detector(make_small_model());
  CHECK(detector.detect(make_random_image(120, 99, 1, true)).logit ==
        detector.detect(make_random_image(120, 99, 1)).logit);

  const auto score_with_background = [&](int64_t factor) {
    Image image = make_random_image(200, 120, 2, true);
    fill_pixels(image, [&](int64_t x, int64_t y, int64_t c) {
      return x >= 70 ? image.pixel(y, x)[c] : c < 3 ? factor * x * y : 0;
    });
    return detector.detect(image).logit.value();
  };
  CHECK(score_with_background(0) == score_with_background(37));
}

TEST_CASE("a view depends on the seed and its index, but not on the view count") {
  const Model model = make_small_model();
  const Image image = make_random_image(100, 100, 3);
  const auto sample_rich_mosaic = [&](const ViewSelection& selection, size_t view_index) {
    return std::move(preprocess_image(image, Policy::detection, model, selection)
                         .views.at(view_index)
                         .inputs.at(1));
  };
  const Image first = sample_rich_mosaic({.count = 4, .seed = 5}, 0);
  const Image second = sample_rich_mosaic({.count = 4, .seed = 5}, 1);
  CHECK_FALSE(has_same_pixels(first, second));
  CHECK(has_same_pixels(first, sample_rich_mosaic({.seed = 5}, 0)));
  CHECK(has_same_pixels(second, sample_rich_mosaic({.seed = 5, .first_index = 1}, 0)));
  CHECK_FALSE(has_same_pixels(first, sample_rich_mosaic({.seed = 6}, 0)));
}

TEST_CASE("the benchmark policy ignores alpha, enlarges a tiny image and never abstains") {
  const Model model = make_small_model();
  Image transparent = make_random_image(40, 40, 1, /*has_alpha=*/true);
  fill_pixels(transparent, [&](int64_t x, int64_t y, int64_t c) {
    return c < 3 ? transparent.pixel(y, x)[c] : 0;
  });
  const Image opaque = make_random_image(40, 40, 1);
  const Image tiny = make_random_image(5, 40, 1);
  for (const Image* image : {&std::as_const(transparent), &tiny}) {
    const SampledViews detection_views = preprocess_image(*image, Policy::detection, model, {});
    CHECK(detection_views.views.empty());
    CHECK_FALSE(do_policies_agree(*image, detection_views, model.config()));
    const SampledViews sampled = preprocess_image(*image, Policy::benchmark, model, {});
    CHECK(sampled.views.size() == 1);
    CHECK(sampled.abstention_reason.empty());
  }
  CHECK(do_policies_agree(opaque, preprocess_image(opaque, Policy::detection, model, {}),
                          model.config()));
  CHECK(has_same_pixels(
      preprocess_image(transparent, Policy::benchmark, model, {}).views.at(0).inputs[0],
      preprocess_image(opaque, Policy::detection, model, {}).views.at(0).inputs[0]));
}

}  // namespace
}  // namespace patchcraft::tests
