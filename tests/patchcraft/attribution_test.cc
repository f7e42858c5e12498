// Attribution of a logit to image regions, and its reports.
#include "patchcraft/detection/attribution.h"

#include <algorithm>
#include <functional>

#include "patchcraft/report/explanation_report.h"
#include "patchcraft/report/images.h"
#include "patchcraft/report/page.h"
#include "patchcraft/report/panels.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

using doctest::Approx;

double compute_sum(const std::vector<double>& values) {
  return std::ranges::fold_left(values, 0.0, std::plus());
}

TEST_CASE("contributions sum to the logit per slot, per patch and on the map") {
  const Image image = make_random_image(120, 40, 0);
  for (const ModelConfig& config :
       {ModelConfig{16, 32}, ModelConfig{12, 36}, ModelConfig{4, 16},
        ModelConfig{16, 48, "no-smash"}, ModelConfig{16, 32, "none", "patchwise"}}) {
    Model model(config);
    Random random(0);
    randomize_module(*model.network, random);
    const DetectorOptions options{.views = 2, .seed = 5};
    const Explanation explanation = explain_image(image, model, options, 2);
    const double logit = explanation.detection.logit.value();
    const auto approximately = [](double value) { return Approx(value).epsilon(1e-5); };
    CHECK(compute_sum(compute_slot_contributions(
              model.network->compute_cell_logits({}, explanation.first_view), config)) ==
          approximately(explanation.view_logits.at(0)));
    CHECK(explanation.map_logit == approximately(logit));
    const AttributionMap map = compute_attribution_map(explanation, config.patch_size, 7, 3);
    CHECK(compute_sum(map.contributions) == approximately(logit));
    CHECK(compute_sum(map.coverage) == approximately(1));
    CHECK(std::ssize(explanation.fingerprint) == config.mosaic_size * config.mosaic_size);

    // Each contribution has the position of the patch in its slot; this checks the second slot.
    const View& view = explanation.first_view;
    const size_t input_count = view.inputs.size();
    for (size_t i = 0; i < input_count; ++i) {
      const Position origin = explanation.contributions.at(input_count + i).position;
      CHECK(std::equal(image.pixel(origin.y, origin.x), image.pixel(origin.y, origin.x) + 3,
                       view.inputs[i].pixel(0, config.patch_size)));
    }
    CHECK(Detector(std::move(model), options).detect(image).logit == logit);
  }
}

TEST_CASE("a contribution is divided by area among the cells that it overlaps") {
  CHECK(compute_slot_contributions(Tensor::from<float>({1, 4}, {8, 0, 0, 16}), {16, 32}) ==
        std::vector<double>{1, 2, 1, 2});
  Explanation explanation{{.width = 40, .height = 20}};
  explanation.contributions = {{{25, 0}, 4}, {{0, 10}, -1}};
  const AttributionMap map = compute_attribution_map(explanation, 10, 4, 2);
  CHECK(map.contributions == std::vector<double>{0, 0, 2, 2, -1, 0, 0, 0});
  CHECK(map.get_local_logit(2) == 8);
}

TEST_CASE("panels use the captions of the architecture, and tint relative to the neutral logit") {
  Model model({16, 32, "none", "patchwise"});
  Random random(0);
  randomize_module(*model.network, random);
  const Image image = make_random_image(16, 16, 0);
  const Explanation explanation = explain_image(image, model, {.views = 1}, 1);
  for (const double logit_margin : {-0.5, 0.5}) {
    model.calibration =
        Calibration{.scale = 2, .offset = 2 * (logit_margin - explanation.map_logit)};
    const report::Panels panels = report::draw_panels(image, {}, explanation, model, 16);
    const uint8_t* outline = panels.image_panels.at(0).image.pixel(0);
    CHECK(outline[0] == outline[2]);  // Neither the blue of "real" nor the orange of "generated".
    const uint8_t* tint = panels.image_panels.at(1).image.pixel(8, 8);
    CHECK((tint[0] > tint[2]) == (logit_margin > 0));
    CHECK(panels.input_panels.at(0).caption.title == Containing{"each scored alone"});
  }
}

TEST_CASE("a poster's longest headline stays inside its margin") {
  const Model model({16, 32});
  const Image image = make_random_image(16, 16, 0);
  const Explanation explanation{
      {.verdict = Verdict::inconclusive, .logit = -10, .probability = 0.5}};
  const Image poster = render_explanation_poster({"", image, model, {}, explanation});
  int min_intensity = 255;
  for (int64_t y = 0; y < poster.height(); ++y)
    min_intensity = std::min<int>(
        min_intensity, *std::min_element(poster.pixel(y, kPosterWidth - 16), poster.pixel(y + 1)));
  CHECK(min_intensity == 255);
}

TEST_CASE("cards escape file names, and inline images are encoded in base64") {
  CHECK(report::render_card({"", "", "", "<a href=\"x\">\u5199"}) ==
        Containing{"&#60;a href=&#34;x&#34;&#62;\u5199<"});
  CHECK(report::escape_filename("a\xff\n") == "\"a\\x{ff}\\n\"");
  CHECK(report::render_inline_image("foob", "") == Containing{"base64,Zm9vYg==\""});
  CHECK(report::render_inline_image("\xff\xd8\xfe"
                                    "fo",
                                    "") == Containing{"jpeg;base64,/9j+Zm8=\""});
}

}  // namespace
}  // namespace patchcraft::tests
