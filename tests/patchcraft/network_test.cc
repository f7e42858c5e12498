// The detector networks against exports from PyTorch.
#include <algorithm>

#include "data/image/decode.h"
#include "patchcraft/detection/preprocessing.h"
#include "patchcraft/models/model.h"
#include "patchcraft/models/paper/srm.h"
#include "patchcraft/models/verify.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("the network has the paper's 119,169 parameters, and PyTorch's SRM bank") {
  CHECK(Model().network->count_parameters() == 119'169);
  CHECK(is_bitwise_equal(make_srm_filters(),
                         read_weight_file(kRandomWeights).tensors.at("group1.hpf.weight")));
}

TEST_CASE("the export has an odd, non-square size, and reaches both limits of Hardtanh") {
  const Tensor clipped = read_weight_file(kRandomReference).tensors.at("rich/group1_b.2");
  CHECK(clipped.shape() == Shape{1, 13, 19, 32});
  const std::vector<double> values = to_vector(clipped);
  for (const double limit : {-5, 5}) {
    const int64_t count = std::ranges::count(values, limit);
    CHECK(count > clipped.size() / 100);
    CHECK(count < clipped.size() / 3);
  }
}

TEST_CASE("every layer, gradient and Adam step agrees with PyTorch, on every back end") {
  constexpr size_t kLayerCount = 45;
  const Model model = load_model(kRandomWeights);
  const WeightFile reference = read_weight_file(kRandomReference);
  using Counts = std::pair<int, int>;  // Of the compared layers and training results.
  const auto count_compared = [&](Kernels kernels, DType dtype, double layer_tolerance) {
    const VerificationReport report = verify_network(*model.network, reference, {kernels}, dtype);
    INFO(report.format());
    CHECK(report.get_first_difference() == "");
    Counts counts;
    for (size_t i = 0; i < report.checks.size(); ++i) {
      if (!report.checks[i].error) continue;
      if (i < kLayerCount) CHECK(*report.checks[i].error < layer_tolerance);
      ++(i < kLayerCount ? counts.first : counts.second);
    }
    return counts;
  };
  for_each_instruction_set(
      [&] { CHECK(count_compared(Kernels::tuned, DType::f32, 2e-4) == Counts{14, 128}); });
  CHECK(count_compared(Kernels::reference, DType::f32, 1e-5) == Counts{45, 128});
  // The tolerance is that of f32, to which the export is rounded.
  CHECK(count_compared(Kernels::reference, DType::f64, 1e-7) == Counts{45, 150});
}

TEST_CASE("verify fails at a gradient with a relative error of 1e-3") {
  WeightFile reference = read_weight_file(kRandomReference);
  for (float& value : reference.tensors.at("gradient/group2.3.weight").mutable_values<float>())
    value *= 1.001F;
  const Model model = load_model(kRandomWeights);
  CHECK(verify_network(*model.network, reference, {}).get_first_difference() ==
        "gradient/group2.3.weight");
}

TEST_CASE("verify fails at a pool whose kernel size was changed") {
  const Model model = load_model(kRandomWeights);
  for (Module* layer : model.network->list_modules()) {
    if (layer->get_name() == "pool3") dynamic_cast<AvgPool2d&>(*layer).geometry = {5, 2, 2};
  }
  const WeightFile reference = read_weight_file(kRandomReference);
  CHECK(verify_network(*model.network, reference, {Kernels::reference}).get_first_difference() ==
        "pool3");
}

TEST_CASE("verify fails at the layer in which one weight was changed") {
  const WeightFile reference = read_weight_file(kRandomReference);
  struct WeightChange {
    const char* tensor;
    const char* expected_layer_reference;
    const char* expected_layer_tuned;
  };
  for (const WeightChange& change :
       {WeightChange{"group1.hpf.weight", "poor/group1.hpf", "fingerprint"},
        WeightChange{"group1_b.0.weight", "poor/group1_b.0", "fingerprint"},
        WeightChange{"group2.3.weight", "group2.3", "group2.5"},
        WeightChange{"group3.4.running_mean", "group3.4", "pool3"},
        WeightChange{"fc2.bias", "fc2", "fc2"}}) {
    Model model = load_model(kRandomWeights);
    model.network->state_dict().at(change.tensor).mutable_values<float>()[0] += 0.05F;
    for (const Kernels kernels : {Kernels::reference, Kernels::tuned}) {
      CHECK(verify_network(*model.network, reference, {kernels}).get_first_difference() ==
            (kernels == Kernels::tuned ? change.expected_layer_tuned
                                       : change.expected_layer_reference));
    }
  }
}

TEST_CASE("verify rejects an incomplete reference file, and one for another number of inputs") {
  const Model model;
  const auto get_error = [&](const WeightFile& file) {
    return get_error_message([&] { verify_network(*model.network, file, {}); });
  };
  CHECK(get_error(read_weight_file(kRandomWeights)) == Containing{"export_reference.py"});
  WeightFile reference = read_weight_file(kRandomReference);
  reference.tensors.erase("input/rich");
  CHECK(get_error(reference) == Containing{"but the model takes 2"});
  reference.tensors.erase("pool3");
  CHECK(get_error(reference) == Containing{"lacks \"pool3\""});
}

TEST_CASE("the patchwise network scores each patch separately, and a view by their mean") {
  Model model({.patch_size = 24, .mosaic_size = 48, .architecture = "patchwise"});
  Random random(8);
  randomize_module(*model.network, random);
  const Image image = make_random_image(70, 50, 1);
  const View view = std::move(model.network->sample_views(image, {&random, 1}).at(0));
  const std::vector<double> cells = to_vector(model.network->compute_cell_logits({}, view));
  REQUIRE(cells.size() == 4);
  double mean = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    const Position position = view.patches[i].position;
    Image patch(24, 24);
    fill_pixels(patch, [&](int64_t x, int64_t y, int64_t c) {
      return image.pixel(position.y + y, position.x + x)[c];
    });
    const double patch_logit =
        model.network->compute_logit({Kernels::reference}, make_view(std::move(patch)));
    CHECK(cells[i] == doctest::Approx(patch_logit).epsilon(1e-4));
    mean += cells[i] / 4;
  }
  CHECK(cells[0] != doctest::Approx(cells[1]).epsilon(1e-4));
  CHECK(model.network->compute_logit({}, view) == doctest::Approx(mean));
  CHECK(load_model_from_weights(to_weight_file(model)).config() == model.config());
}

TEST_CASE("the released weights hold this SRM bank, and give PyTorch's logits" *
          doctest::skip(!has_external_test_data())) {
  const Model model = load_model(get_external_data_path("reference/RPTC.pth"));
  CHECK(to_vector(model.network->state_dict().at("group1.hpf.weight")) ==
        to_vector(make_srm_filters()));

  // The expected values are from tools/export_reference.py --mosaics, on the output of smash.
  const auto get_error = [&](const std::string& name, Kernels kernels, double expected) {
    const Image image = read_image(get_external_data_path("images/sample/progan/" + name)).image;
    const SampledViews sampled = preprocess_image(image, Policy::detection, model, {});
    return std::abs(model.network->compute_logit({kernels}, sampled.views.front()) - expected);
  };
  CHECK(get_error("1_fake/00.png", Kernels::reference, 39.109881633) < kLogitTolerance);
  CHECK(get_error("1_fake/00.png", Kernels::tuned, 39.109881633) < kLogitTolerance);
  CHECK(get_error("0_real/00.png", Kernels::tuned, -28.887951263) < kLogitTolerance);
}

}  // namespace
}  // namespace patchcraft::tests
