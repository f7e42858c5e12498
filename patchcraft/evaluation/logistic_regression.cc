#include "patchcraft/evaluation/logistic_regression.h"

#include <Eigen/Cholesky>
#include <cmath>

#include "kernels/formulas.h"

namespace patchcraft {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

struct Objective {
  std::span<const Observation> observations;
  const MatrixXd& inputs;  // One column per observation.
  VectorXd penalties;      // The L2 penalty of each coefficient.

  double compute_loss(const VectorXd& coefficients) const {
    double loss = penalties.dot(coefficients.cwiseAbs2()) / 2;
    for (int64_t i = 0; i < inputs.cols(); ++i) {
      const auto& [features, target, weight] = observations[i];
      const double logit = coefficients.dot(inputs.col(i));
      loss += weight * kernels::compute_binary_cross_entropy(logit, target);
    }
    return loss;
  }

  // The inverse of the Hessian times the gradient.
  VectorXd compute_newton_step(const VectorXd& coefficients) const {
    VectorXd gradient = penalties.cwiseProduct(coefficients);
    MatrixXd hessian = penalties.asDiagonal();
    for (int64_t i = 0; i < inputs.cols(); ++i) {
      const auto& [features, target, weight] = observations[i];
      const auto input = inputs.col(i);
      const double probability = kernels::sigmoid(coefficients.dot(input));
      gradient += weight * (probability - target) * input;
      hessian.noalias() += weight * probability * (1 - probability) * input * input.transpose();
    }
    return hessian.ldlt().solve(gradient);
  }

  // Newton's method with backtracking: a step is halved until the loss decreases.
  VectorXd find_minimum() const {
    VectorXd coefficients = VectorXd::Zero(inputs.rows());
    for (int iteration = 0; iteration < 100; ++iteration) {
      const double loss = compute_loss(coefficients);
      VectorXd step = compute_newton_step(coefficients);
      for (int trial_count = 1; !(compute_loss(coefficients - step) < loss); ++trial_count) {
        if (trial_count == 30) return coefficients;
        step /= 2;
      }
      coefficients -= step;
    }
    return coefficients;
  }
};

}  // namespace

LinearFit fit_logistic_regression(std::span<const Observation> observations, double penalty) {
  // The standardized features, and a last row of ones for the bias.
  const int64_t feature_count = std::ssize(observations.front().features);
  MatrixXd inputs = MatrixXd::Ones(feature_count + 1, std::ssize(observations));
  auto features = inputs.topRows(feature_count);
  for (int64_t i = 0; i < features.cols(); ++i)
    features.col(i) = VectorXd::Map(observations[i].features.data(), feature_count);
  const VectorXd means = features.rowwise().mean();
  features.colwise() -= means;
  VectorXd scales(feature_count);
  for (int64_t k = 0; k < feature_count; ++k) {
    const double stddev = std::sqrt(features.row(k).cwiseAbs2().mean());
    // The mean of a constant feature may differ from it by a rounding error.
    scales[k] = stddev > 1e-9 * std::abs(means[k]) ? 1 / stddev : 0;
    features.row(k) *= scales[k];
  }

  Objective objective{observations, inputs, VectorXd::Constant(feature_count + 1, penalty)};
  objective.penalties[feature_count] = 0;
  const VectorXd coefficients = objective.find_minimum();
  const VectorXd weights = coefficients.head(feature_count).cwiseProduct(scales);
  return {{weights.begin(), weights.end()}, coefficients[feature_count] - weights.dot(means)};
}

}  // namespace patchcraft
