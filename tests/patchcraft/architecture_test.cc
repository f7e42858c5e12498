// A new detector needs only a subclass of Architecture and a registry entry.
#include <numeric>

#include "data/image/decode.h"
#include "patchcraft/detection/attribution.h"
#include "patchcraft/evaluation/refit.h"
#include "patchcraft/evaluation/scoring.h"
#include "patchcraft/models/paper/smash.h"
#include "patchcraft/report/explanation_report.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

// One convolution on one crop. It does not measure texture diversity, and its layer named
// "fingerprint" has half the resolution that a report can show.
class TinyArchitecture : public Architecture {
 public:
  explicit TinyArchitecture(const ModelConfig& config)
      : Architecture(config, {.tile_size = config.mosaic_size,
                              .inputs = {{"crop", {"Tiny input", "One crop."}}},
                              .patch_caption = {"Tiny crop", "Its position."}}),
        conv_(register_module("fingerprint",
                              Conv2d(3, 4, {.kernel_size = 3, .stride = 2, .padding = 1}))) {
    register_head("output", 4);
  }

  std::vector<View> sample_views(const Image& image,
                                 std::span<const Random> random_streams) const override {
    const PatchPositions positions(image, config().patch_size, config().patch_size);
    if (positions.size() == 0) return {};
    std::vector<View> views;
    for (Random random : random_streams) {
      const std::vector<Patch> crop = {{positions.sample_uniform(random), 0}};
      append_mosaic(image, crop, config(), views.emplace_back());
    }
    return views;
  }

  Tensor extract_features(const Context& context,
                          const std::vector<Tensor>& inputs) const override {
    return conv_(context, inputs.at(0));
  }

 private:
  const Conv2d& conv_;
};

class TinyModelFixture {
 public:
  TinyModelFixture() {
    const auto make = [](const ModelConfig& config) -> std::unique_ptr<Architecture> {
      return std::make_unique<TinyArchitecture>(config);
    };
    get_registry().push_back({"tiny", make, {tiny_config}});
    Model model(tiny_config);
    Random random(0);
    model.network->initialize(random);
    model.network->set_head({1, -2, 3, -4}, 0.5);
    model_hash = model.compute_hash();
    model_path = directory.write("model", serialize_model(model));
  }
  TinyModelFixture(const TinyModelFixture&) = delete;
  TinyModelFixture& operator=(const TinyModelFixture&) = delete;
  ~TinyModelFixture() { get_registry().pop_back(); }

  const ModelConfig tiny_config{8, 8, "none", "tiny"};
  const Image image = make_random_image(100, 96, 0);
  const TemporaryDirectory directory;
  std::string model_hash;
  std::string model_path;
};

TEST_CASE_FIXTURE(TinyModelFixture, "a new architecture is loaded by its metadata or its tensors") {
  const Model model = load_model(model_path);
  CHECK(model.config() == tiny_config);
  CHECK(model.compute_hash() == model_hash);
  const std::string bare_weights = serialize_safetensors({model.network->state_dict(), {}});
  CHECK(load_model(directory.write("bare", bare_weights)).compute_hash() == model_hash);
}

TEST_CASE_FIXTURE(TinyModelFixture, "a new architecture is scored, evaluated and refitted") {
  const Detection detection = Detector::with_model(model_path).detect(image);
  CHECK(detection.spread.value() > 0);

  Model model = load_model(model_path);
  const Dataset dataset{.root = directory.path(), .samples = {{"a.png", true, Split::unmarked}}};
  directory.write("a.png", encode_png(image));
  ScoringJob job{{DistortionChain("none")}};
  ImageResult result;
  const auto store_result = [&](int64_t, const auto& results) { result = results.at(0); };
  score_dataset(model, dataset, job, store_result);
  CHECK(result.logit == detection.logit);

  job.extracts_features = true;
  score_dataset(model, dataset, job, store_result);
  refit_head(model, {{result.features, true}, {{0, 0, 0, 0}, false}}, 1);
  const double refitted_logit = Detector(std::move(model)).detect(image).logit.value();
  CHECK(refitted_logit > 0);
  CHECK(refitted_logit != detection.logit);
}

TEST_CASE_FIXTURE(TinyModelFixture, "a new architecture is explained with its own captions") {
  const Model model = load_model(model_path);
  const DetectorOptions options{.views = 70};  // More than one chunk of map views.
  const Explanation explanation = explain_image(image, model, options, options.views);
  CHECK(explanation.contributions.size() == 70);
  CHECK(explanation.fingerprint.empty());
  CHECK(explanation.map_logit == doctest::Approx(explanation.detection.logit.value()));
  const std::string page = render_explanation_page({"a.png", image, model, options, explanation});
  CHECK(page == Containing{"Tiny input"});
  CHECK(page == Containing{"Tiny crop"});
  CHECK_FALSE(page.contains("Fingerprint"));
}

TEST_CASE("an unknown architecture or ablation is an error that names it") {
  const auto get_error = [](const ModelConfig& config) {
    return get_error_message([&] { make_architecture(config); });
  };
  CHECK(get_error({.architecture = "tiny"}) == Containing{"unknown architecture \"tiny\""});
  CHECK(get_error({.ablation = "no-pool"}) == Containing{"unknown ablation \"no-pool\""});
  CHECK(get_error({32, 64, "no-hpf", "patchwise"}) == Containing{"\"no-hpf\" applies only"});
}

}  // namespace
}  // namespace patchcraft::tests
