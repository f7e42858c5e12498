// Samples images by class, with weights that keep one large source from dominating training.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/random.h"
#include "data/dataset/dataset.h"

namespace patchcraft {

// Within a class, the probability of a source (see Dataset::sources) is proportional to its image
// count to the power `exponent`. With 1, all images are equally likely; with 0, all sources are.
class SourceSampler {
 public:
  // `dataset` must have both classes.
  SourceSampler(const Dataset& dataset, double exponent);

  // Returns an index into Dataset::samples.
  int64_t sample_index(bool generated, Random& random) const;

 private:
  struct ClassDistribution {
    std::vector<int64_t> sample_indices;
    std::vector<double> cumulative_weights;
  };

  std::array<ClassDistribution, 2> distributions_;
};

}  // namespace patchcraft
