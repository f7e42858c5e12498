// Seeded random numbers that, unlike the distributions of <random>, are equal on every platform.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

namespace patchcraft {

// A counter-based generator: value number n is a hash of (seed, stream, n). Parallel code uses one
// stream per item, so that its results do not depend on thread scheduling.
class Random {
 public:
  explicit Random(uint64_t seed, uint64_t stream = 0)
      : key_(mix_bits(mix_bits(seed + kIncrement) + stream)) {}

  uint64_t generate_u64() { return mix_bits(key_ + kIncrement * ++counter_); }

  // Uniform in [0, count). The bias is below count / 2^64.
  int64_t sample_uniform_int(int64_t count) {
    return static_cast<int64_t>((static_cast<__uint128_t>(generate_u64()) * count) >> 64);
  }

  // Uniform in [low, high).
  double sample_uniform(double low = 0, double high = 1) {
    return low + (high - low) * (static_cast<double>(generate_u64() >> 11) * 0x1p-53);
  }

  // Mean 0 and variance 1, by the Box-Muller transform.
  double sample_normal() {
    const double radius = std::sqrt(-2 * std::log(1 - sample_uniform()));
    return radius * std::cos(2 * std::numbers::pi * sample_uniform());
  }

  // A random permutation of 0, ..., count - 1, by the inside-out Fisher-Yates shuffle.
  std::vector<int64_t> sample_permutation(int64_t count) {
    std::vector<int64_t> order(count);
    for (int64_t i = 0; i < count; ++i) {
      order[i] = i;
      std::swap(order[i], order[sample_uniform_int(i + 1)]);
    }
    return order;
  }

 private:
  // The increment and the output function of SplitMix64.
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
  static constexpr uint64_t mix_bits(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t key_;
  uint64_t counter_ = 0;
};

}  // namespace patchcraft
