// The update rules of the optimizers, defined once for all devices.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/host_device.h"

namespace patchcraft::kernels {

// One parameter, its gradient and its optimizer state: device arrays of `size` elements each.
struct ParameterUpdate {
  int64_t size;
  int64_t row_count;  // The length of axis 0, which Muon takes as the rows of a matrix.
  void* values;
  const void* gradient;
  void* slots[2];  // SGD and Muon: {velocity}. Adam: {first moment, second moment}.
};

struct SgdSettings {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;  // An L2 penalty, added to the gradient.
};

struct SgdStep {
  SgdSettings settings;

  template <typename T>
  PATCHCRAFT_HOST_DEVICE void apply(const ParameterUpdate& update, int64_t i) const {
    const double gradient = static_cast<const T*>(update.gradient)[i];
    T& value = static_cast<T*>(update.values)[i];
    T& velocity = static_cast<T*>(update.slots[0])[i];
    velocity =
        static_cast<T>(settings.momentum * velocity + gradient + settings.weight_decay * value);
    value = static_cast<T>(value - settings.learning_rate * velocity);
  }
};

struct AdamSettings {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  // Decoupled, as in AdamW.
};

class AdamStep {
 public:
  // The moments start at zero, which biases them by the factor 1 - beta^step_count.
  AdamStep(const AdamSettings& settings, int64_t step_count)
      : settings_(settings),
        first_bias_correction_(1 - std::pow(settings.beta1, step_count)),
        second_bias_correction_(1 - std::pow(settings.beta2, step_count)) {}

  // The moments are exponential moving averages of the gradient and of its square.
  template <typename T>
  PATCHCRAFT_HOST_DEVICE void apply(const ParameterUpdate& update, int64_t i) const {
    const double gradient = static_cast<const T*>(update.gradient)[i];
    T& value = static_cast<T*>(update.values)[i];
    T& first_moment = static_cast<T*>(update.slots[0])[i];
    T& second_moment = static_cast<T*>(update.slots[1])[i];
    first_moment = static_cast<T>(first_moment + (1 - settings_.beta1) * (gradient - first_moment));
    second_moment = static_cast<T>(second_moment +
                                   (1 - settings_.beta2) * (gradient * gradient - second_moment));
    const double direction =
        first_moment / first_bias_correction_ /
        (std::sqrt(second_moment / second_bias_correction_) + settings_.epsilon);
    value = static_cast<T>(value -
                           settings_.learning_rate * (direction + settings_.weight_decay * value));
  }

 private:
  AdamSettings settings_;
  double first_bias_correction_;
  double second_bias_correction_;
};

struct MuonSettings {
  double learning_rate = 4e-3;
  double momentum = 0.95;
  double weight_decay = 0;  // Decoupled.
};

// Muon orthogonalizes X = gradient + momentum * velocity, scaled to Frobenius norm 1, by the
// Newton-Schulz iteration
//
//     X = (kA * I + kB * G + kC * G^2) X,  where G = X X^T.
//
// It preserves the singular vectors, and maps all but the smallest singular values into
// [0.68, 1.2]. Then weight = get_decay_factor() * weight - get_step_size() * X.
struct MuonStep {
  static constexpr int kIterationCount = 5;
  static constexpr float kA = 3.4445F;
  static constexpr float kB = -4.775F;
  static constexpr float kC = 2.0315F;
  static constexpr float kEpsilon = 1e-12F;  // Added to the norm.

  MuonSettings settings;

  float get_decay_factor() const {
    return static_cast<float>(1 - settings.learning_rate * settings.weight_decay);
  }

  // Scales the RMS of the update to about 0.2 * learning_rate, which is typical of Adam.
  float get_step_size(int64_t row_count, int64_t column_count) const {
    return static_cast<float>(0.2 * settings.learning_rate *
                              std::sqrt(std::max(row_count, column_count)));
  }
};

}  // namespace patchcraft::kernels
