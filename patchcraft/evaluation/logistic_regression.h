// Weighted logistic regression, by Newton's method.
#pragma once

#include <span>
#include <vector>

namespace patchcraft {

struct Observation {
  std::vector<double> features;
  double target;  // In [0, 1].
  double weight;
};

// logit = weights . features + bias
struct LinearFit {
  std::vector<double> weights;
  double bias;
};

// Minimizes the weighted sum of the cross-entropies plus penalty / 2 * |weights|². The penalty
// applies to the weights of the standardized features, so it does not depend on their units.
// A constant feature gets weight 0. `observations` must not be empty.
LinearFit fit_logistic_regression(std::span<const Observation> observations, double penalty);

}  // namespace patchcraft
