#include "patchcraft/evaluation/refit.h"

#include <cmath>
#include <map>
#include <numeric>

#include "patchcraft/evaluation/logistic_regression.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

using doctest::Approx;

double compute_linear_logit(const LinearFit& fit, const std::vector<double>& features) {
  return std::inner_product(features.begin(), features.end(), fit.weights.begin(), fit.bias);
}

TEST_CASE("logistic regression recovers the true coefficients at any feature scale") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Random random(seed);
    const LinearFit true_fit{{random.sample_normal(), 1e3 * random.sample_normal(), 0},
                             random.sample_normal()};
    std::vector<Observation> observations;
    for (int i = 0; i < 30; ++i) {
      const std::vector features = {1 + random.sample_normal(), 1e-3 * random.sample_normal(), 0.1};
      observations.push_back({features, kernels::sigmoid(compute_linear_logit(true_fit, features)),
                              random.sample_uniform(0.1, 2)});
    }
    const LinearFit fit = fit_logistic_regression(observations, 0);
    for (int k = 0; k < 3; ++k) CHECK(fit.weights[k] == Approx(true_fit.weights[k]));
    CHECK(fit.bias == Approx(true_fit.bias));
  }
}

TEST_CASE("the penalty keeps the weight finite where the classes do not overlap") {
  const std::vector<Observation> observations = {{{-5}, 0, 1}, {{5}, 1, 1}};
  // At the minimum, the derivative of 2 log(1 + exp(-w)) + 3 w^2 / 2 is zero.
  const double weight = 5 * fit_logistic_regression(observations, 3).weights.at(0);
  CHECK(3 * weight == Approx(2 * kernels::sigmoid(-weight)));
}

TEST_CASE("a view's logit is the linear head applied to its mean features") {
  for (const ModelConfig& config :
       {ModelConfig{16, 32}, ModelConfig{16, 32, "none", "patchwise"}}) {
    Model model(config);
    Random random(1);
    model.network->initialize(random);
    const Image image = make_random_image(70, 50, 0);
    const View view = std::move(model.network->sample_views(image, {&random, 1}).at(0));
    model.network->compute_logit({}, view);  // Fills the caches, which set_head must invalidate.
    const std::vector<double> features = model.network->compute_mean_features({}, view);
    LinearFit head{features, 0.5};
    for (double& weight : head.weights) weight = random.sample_normal();
    model.network->set_head(head.weights, head.bias);
    CHECK(model.network->compute_logit({}, view) ==
          Approx(compute_linear_logit(head, features)).epsilon(1e-4));
  }
}

TEST_CASE("refitting weights both classes equally, and removes the calibration") {
  Model model = make_random_model({16, 32});
  model.calibration = Calibration{};
  std::vector<LabelledFeatures> examples(10, {std::vector<double>(32, 1), false});
  examples.back().generated = true;
  refit_head(model, examples, 1);
  CHECK(to_vector(model.network->parameters().at("fc2.bias")).at(0) == Approx(0));
  CHECK(!model.calibration);
}

TEST_CASE("subsampling limits the image count of each class of each source") {
  Random random(0);
  Dataset dataset{.root = "", .sources = {"a", "b", "c"}};
  for (int i = 0; i < 100; ++i) {
    dataset.samples.push_back({std::to_string(i), random.sample_uniform_int(8) == 0,
                               Split::unmarked,
                               static_cast<int32_t>(random.sample_uniform_int(3))});
  }
  const auto count_group_sizes = [&] {
    std::map<std::pair<int32_t, bool>, int> counts;
    for (const Sample& sample : dataset.samples) ++counts[{sample.source, sample.generated}];
    return counts;
  };
  auto expected = count_group_sizes();
  for (auto& [group, size] : expected) size = std::min(size, 7);
  subsample_sources(dataset, 7, 0);
  CHECK(count_group_sizes() == expected);
}

}  // namespace
}  // namespace patchcraft::tests
