// The scalar formulas of the ops. Each is defined once here, and compiled for the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <variant>
#include <vector>

#include "kernels/host_device.h"
#include "kernels/shapes.h"

namespace patchcraft::kernels {

// ---- Pointwise formulas
//
// A unary formula defines y = operator()(x) and grad_x = gradient(saved, grad_y), where `saved` is
// y if kSavesOutput is set and x otherwise. Keeping y for the backward pass usually needs no extra
// memory, because the next op keeps it as its input. Listing the formula in UnaryFormula generates
// its kernels for every device.

// Hardtanh is a clamp, ReLU is the clamp to [0, infinity), and the default is the identity.
struct Clamp {
  static constexpr bool kSavesOutput = true;

  double min_value = -std::numeric_limits<double>::infinity();
  double max_value = std::numeric_limits<double>::infinity();

  static constexpr Clamp relu() { return {.min_value = 0}; }

  // Propagates NaN.
  template <typename T>
  PATCHCRAFT_HOST_DEVICE constexpr T operator()(T x) const {
    const T lower = static_cast<T>(min_value);
    const T upper = static_cast<T>(max_value);
    return x < lower ? lower : x > upper ? upper : x;
  }

  // As in PyTorch's Hardtanh, the gradient is zero at the bounds, so it can be computed from y.
  template <typename T>
  PATCHCRAFT_HOST_DEVICE constexpr T gradient(T y, T grad_y) const {
    return y > static_cast<T>(min_value) && y < static_cast<T>(max_value) ? grad_y : 0;
  }
};

template <typename T>
PATCHCRAFT_HOST_DEVICE T sigmoid(T logit) {
  return 1 / (1 + std::exp(-logit));
}

struct Sigmoid {
  static constexpr bool kSavesOutput = true;

  template <typename T>
  PATCHCRAFT_HOST_DEVICE T operator()(T x) const {
    return sigmoid(x);
  }
  template <typename T>
  PATCHCRAFT_HOST_DEVICE T gradient(T y, T grad_y) const {
    return grad_y * y * (1 - y);
  }
};

struct Negate {
  static constexpr bool kSavesOutput = true;

  template <typename T>
  PATCHCRAFT_HOST_DEVICE T operator()(T x) const {
    return -x;
  }
  template <typename T>
  PATCHCRAFT_HOST_DEVICE T gradient(T /*y*/, T grad_y) const {
    return -grad_y;
  }
};

using UnaryFormula = std::variant<Clamp, Sigmoid, Negate>;

// Binary formulas have no gradient(): their backward functions in engine/ops/pointwise.cc call the
// ops negate and mul.

struct Add {
  template <typename T>
  PATCHCRAFT_HOST_DEVICE T operator()(T left, T right) const {
    return left + right;
  }
};

struct Subtract {
  template <typename T>
  PATCHCRAFT_HOST_DEVICE T operator()(T left, T right) const {
    return left - right;
  }
};

struct Multiply {
  template <typename T>
  PATCHCRAFT_HOST_DEVICE T operator()(T left, T right) const {
    return left * right;
  }
};

using BinaryFormula = std::variant<Add, Subtract, Multiply>;

// The mask is a hash of (key, index), so it is the same on every device and need not be stored.
struct DropoutMask {
  uint64_t key;
  double probability;

  template <typename T>
  PATCHCRAFT_HOST_DEVICE T apply(int64_t index, T x) const {
    uint64_t hash = key + 0x9e3779b97f4a7c15 * static_cast<uint64_t>(index);
    hash = (hash ^ (hash >> 33)) * 0xff51afd7ed558ccd;  // The finalizer of MurmurHash3.
    hash = (hash ^ (hash >> 33)) * 0xc4ceb9fe1a85ec53;
    const double uniform = static_cast<double>(hash >> 11) * 0x1p-53;
    return uniform < probability ? 0 : x / static_cast<T>(1 - probability);
  }
};

template <typename T>
PATCHCRAFT_HOST_DEVICE T normalize_byte(uint8_t byte) {
  return static_cast<T>(byte) / 255;
}

// ---- Max pooling

// Returns the input index of the maximum in the window of output element (image, y, x, channel).
// As in PyTorch, the first of equal values is selected, and NaN exceeds every number.
template <typename T>
PATCHCRAFT_HOST_DEVICE int64_t find_max_index(const PoolShape& shape, const T* input, int64_t image,
                                              int64_t y, int64_t x, int64_t channel) {
  int64_t max_index = -1;
  shape.for_each_input(image, y, x, [&](int64_t offset) {
    const int64_t index = offset + channel;
    if (max_index < 0 || input[index] > input[max_index] || std::isnan(input[index]))
      max_index = index;
  });
  return max_index;
}

// ---- BatchNorm: y = gamma * (x - mean) / sqrt(variance + epsilon) + beta, per channel

// y = scale * x + shift
template <typename T>
struct Affine {
  T scale;
  T shift;

  PATCHCRAFT_HOST_DEVICE constexpr T operator()(T x) const { return scale * x + shift; }
};

// Once the statistics are known, BatchNorm is an affine map.
template <typename T>
PATCHCRAFT_HOST_DEVICE Affine<T> compute_batch_norm_affine(T gamma, T beta, T mean, T variance,
                                                           T epsilon) {
  const T scale = gamma / std::sqrt(variance + epsilon);
  return {scale, beta - scale * mean};
}

// The affine map of one channel, and the statistics that its backward pass needs.
struct ChannelNorm {
  double mean;
  double variance_plus_epsilon;
  Affine<double> affine;
  Affine<float> affine_f32;  // For the fused kernels.
};

PATCHCRAFT_HOST_DEVICE inline ChannelNorm make_channel_norm(double gamma, double beta, double mean,
                                                            double variance, double epsilon) {
  const Affine<double> affine = compute_batch_norm_affine(gamma, beta, mean, variance, epsilon);
  const Affine<float> rounded{static_cast<float>(affine.scale), static_cast<float>(affine.shift)};
  return {mean, variance + epsilon, affine, rounded};
}

// The only reductions in BatchNorm: two sums over all pixels, per channel. With x as the input:
//
//                  sum                 sum_times_input
//     forward      sum(x)              sum(x * x)
//     backward     sum(grad_output)    sum(grad_output * x)
struct ChannelSums {
  std::vector<double> sum;
  std::vector<double> sum_times_input;

  explicit ChannelSums(int64_t channels = 0) : sum(channels), sum_times_input(channels) {}

  static ChannelSums add_partial_sums(const std::vector<ChannelSums>& parts) {
    ChannelSums total(std::ssize(parts.front().sum));
    for (const ChannelSums& part : parts) {
      for (size_t c = 0; c < total.sum.size(); ++c) {
        total.sum[c] += part.sum[c];
        total.sum_times_input[c] += part.sum_times_input[c];
      }
    }
    return total;
  }
};

// The statistics of one channel over a batch.
struct Moments {
  double mean;
  double variance;
  double unbiased_variance;  // Updates the running variance.
};

PATCHCRAFT_HOST_DEVICE inline Moments compute_moments(double sum, double sum_of_squares,
                                                      double count) {
  const double mean = sum / count;
  const double difference = sum_of_squares / count - mean * mean;
  const double variance = difference < 0 ? 0 : difference;  // Rounding can make it negative.
  return {mean, variance, variance * count / (count - 1)};
}

PATCHCRAFT_HOST_DEVICE inline double update_running_average(double average, double value,
                                                            double momentum) {
  return average + momentum * (value - average);
}

// The backward pass of one channel: grad_gamma, and grad_input as a function of grad_output and x.
template <typename T>
struct BatchNormGradient {
  T grad_gamma;
  T grad_output_coefficient;
  T input_coefficient;
  T constant;

  PATCHCRAFT_HOST_DEVICE constexpr T operator()(T grad_output, T x) const {
    return grad_output_coefficient * grad_output + input_coefficient * x + constant;
  }
};

// With g = grad_output and u = (x - mean) / sqrt(variance + epsilon):
//
//     grad_gamma = sum(g u)        grad_input = scale * (g - mean(g) - u * mean(g u))
//
// The last two terms are the gradient through the batch statistics. `inverse_count` is 1 / pixel
// count, or 0 with running statistics, which are constants.
template <typename T>
PATCHCRAFT_HOST_DEVICE BatchNormGradient<T> compute_batch_norm_gradient(T scale, T mean,
                                                                        T variance_plus_epsilon,
                                                                        T sum_g, T sum_gx,
                                                                        T inverse_count) {
  const T inverse_stddev = 1 / std::sqrt(variance_plus_epsilon);
  const T sum_gu = (sum_gx - mean * sum_g) * inverse_stddev;
  const T input_coefficient = -scale * sum_gu * inverse_count * inverse_stddev;
  return {sum_gu, scale, input_coefficient,
          -scale * sum_g * inverse_count - input_coefficient * mean};
}

// ---- Losses of one example

// -target * log(sigmoid(logit)) - (1 - target) * log(1 - sigmoid(logit)), without overflow.
template <typename T>
PATCHCRAFT_HOST_DEVICE T compute_binary_cross_entropy(T logit, T target) {
  return (logit < 0 ? 0 : logit) - logit * target + std::log1p(std::exp(-std::abs(logit)));
}

template <typename T>
PATCHCRAFT_HOST_DEVICE T compute_binary_cross_entropy_gradient(T logit, T target) {
  return sigmoid(logit) - target;
}

// log(sum(exp(logits))). Subtracting the maximum prevents overflow.
template <typename T>
PATCHCRAFT_HOST_DEVICE double compute_log_sum_exp(const T* logits, int64_t class_count) {
  double max_logit = logits[0];
  for (int64_t c = 1; c < class_count; ++c)
    max_logit = logits[c] > max_logit ? logits[c] : max_logit;
  double sum = 0;
  for (int64_t c = 0; c < class_count; ++c) sum += std::exp(logits[c] - max_logit);
  return max_logit + std::log(sum);
}

// -log(softmax(logits)[label])
template <typename T>
PATCHCRAFT_HOST_DEVICE double compute_cross_entropy(const T* logits, int64_t class_count,
                                                    int64_t label) {
  return compute_log_sum_exp(logits, class_count) - logits[label];
}

// grad_logits = grad_loss * (softmax(logits) - one_hot(label)), for one example's loss.
template <typename T>
PATCHCRAFT_HOST_DEVICE void compute_cross_entropy_gradient(const T* logits, int64_t class_count,
                                                           int64_t label, double grad_loss,
                                                           T* grad_logits) {
  const double log_sum = compute_log_sum_exp(logits, class_count);
  for (int64_t c = 0; c < class_count; ++c)
    grad_logits[c] =
        static_cast<T>(grad_loss * (std::exp(logits[c] - log_sum) - (c == label ? 1 : 0)));
}

}  // namespace patchcraft::kernels
