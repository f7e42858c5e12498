#include "data/dataset/source_sampler.h"

#include <algorithm>
#include <cmath>

namespace patchcraft {

SourceSampler::SourceSampler(const Dataset& dataset, double exponent) {
  for (const bool generated : {false, true}) {
    ClassDistribution& distribution = distributions_.at(generated ? 1 : 0);
    std::vector<double> source_sizes(dataset.sources.size());
    for (int64_t index = 0; index < dataset.size(); ++index) {
      if (dataset.samples[index].generated != generated) continue;
      distribution.sample_indices.push_back(index);
      ++source_sizes[dataset.samples[index].source];
    }
    double total_weight = 0;
    for (const int64_t index : distribution.sample_indices) {
      total_weight += std::pow(source_sizes[dataset.samples[index].source], exponent - 1);
      distribution.cumulative_weights.push_back(total_weight);
    }
  }
}

int64_t SourceSampler::sample_index(bool generated, Random& random) const {
  const ClassDistribution& distribution = distributions_.at(generated ? 1 : 0);
  const std::vector<double>& weights = distribution.cumulative_weights;
  const auto entry = std::ranges::lower_bound(weights, random.sample_uniform(0, weights.back()));
  return distribution.sample_indices[entry - weights.begin()];
}

}  // namespace patchcraft
