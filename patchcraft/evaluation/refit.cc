#include "patchcraft/evaluation/refit.h"

#include <algorithm>
#include <array>
#include <format>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "patchcraft/evaluation/logistic_regression.h"

namespace patchcraft {

void subsample_sources(Dataset& dataset, int64_t max_count, uint64_t seed) {
  std::vector<std::array<int64_t, 2>> counts(dataset.sources.size());
  std::vector<bool> is_selected(dataset.size());
  for (const int64_t index : Random(seed).sample_permutation(dataset.size())) {
    const Sample& sample = dataset.samples[index];
    is_selected[index] = ++counts[sample.source].at(sample.generated ? 1 : 0) <= max_count;
  }
  std::vector<Sample> selected_samples;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    if (is_selected[index]) selected_samples.push_back(std::move(dataset.samples[index]));
  }
  dataset.samples = std::move(selected_samples);
}

void check_refit_image_counts(const Model& model, int64_t real_count, int64_t generated_count) {
  const int64_t min_count = model.network->get_feature_count();
  if (std::min(real_count, generated_count) >= min_count) return;
  throw std::runtime_error(
      std::format("too few images to refit this model: it needs {0} real and {0} generated images, "
                  "and has {1} and {2}",
                  min_count, real_count, generated_count));
}

double refit_head(Model& model, std::vector<LabelledFeatures> examples, int64_t distortion_count) {
  const auto example_count = static_cast<double>(examples.size());
  const auto generated_count = static_cast<double>(
      std::ranges::count_if(examples, [](const auto& example) { return example.generated; }));
  std::vector<Observation> observations;
  observations.reserve(examples.size());
  for (LabelledFeatures& example : examples) {
    const double class_size = example.generated ? generated_count : example_count - generated_count;
    observations.push_back({std::move(example.features), example.generated ? 1.0 : 0.0,
                            example_count / 2 / class_size});
  }
  // This L2 penalty is a standard normal prior on each weight, scaled by `distortion_count` because
  // `examples` has each image once per distortion.
  const LinearFit fit =
      fit_logistic_regression(observations, static_cast<double>(distortion_count));
  model.network->set_head(fit.weights, fit.bias);
  model.calibration.reset();

  double correct_weight = 0;
  for (const auto& [features, target, weight] : observations) {
    const double logit =
        std::inner_product(features.begin(), features.end(), fit.weights.begin(), fit.bias);
    if ((logit > 0) == (target == 1)) correct_weight += weight;
  }
  return correct_weight / example_count;
}

}  // namespace patchcraft
