// Winograd's minimal filtering F(m, r): m outputs of a filter of length r from n = m + r - 1
// multiplications instead of m r.
//
//     y = A [(G g) * (B d)]        d: n inputs, g: r weights, y: m outputs, *: elementwise
//
// It is polynomial multiplication by evaluation and interpolation, transposed. The n evaluation
// points are 0, pairs +a and -a, and infinity, in that order. With M(x) the product of (x - p) over
// the finite points:
//
//     A[i][p] = p^i        G[p][k] = p^k / M'(p)        B[p] = the coefficients of M(x) / (x - p)
//
// and at infinity A and G select their last entry, and B holds the coefficients of M. The rows for
// +a and -a differ only in the sign of their odd-degree terms, so the kernels compute the even and
// the odd sum once per pair.
#pragma once

#include <array>
#include <cstdint>

namespace patchcraft::kernels::simd {

// Tile sizes: the output count m along one axis. A larger tile needs fewer multiplications but has
// larger rounding errors. Wider filters also have larger errors, hence the smaller 1-D tile. The
// training forward pass uses the smallest, because a sign error near zero changes a ReLU's gradient
// from 1 to 0.
inline constexpr int kInference2dTile = 8;
inline constexpr int kInference1dTile = 6;
inline constexpr int kTrainingTile = 4;
inline constexpr int kGradientTile = 6;

// The 2-D backward pass uses a smaller tile for images up to kNarrowWidth: fewer outputs fall
// outside the image, and the weights and their gradient stay in cache.
inline constexpr int64_t kNarrowWidth = 64;
inline constexpr int kNarrowGradientTile = 4;

template <int kOutputs, int kFilterLength>
struct Winograd {
  static constexpr int kTile = kOutputs;
  static constexpr int kKernelSize = kFilterLength;
  static constexpr int kPointCount = kTile + kKernelSize - 1;
  static constexpr int kPairCount = kPointCount / 2 - 1;

  // The value a of each pair: short binary fractions, which keep A and B exact in f32, chosen to
  // minimize the amplification of rounding errors (about 2, 5, 13 and 25 times, for 2 to 5 pairs).
  // Where it costs little accuracy, the first a is 1, which needs no multiplication and is the only
  // point at which a constant signal is nonzero.
  static constexpr std::array<double, kPairCount> kPairPoints =
      []() -> std::array<double, kPairCount> {
    if constexpr (kPairCount == 2) {
      return {0.625, 1.5};
    } else if constexpr (kPairCount == 3) {
      return {1, 0.5, 2};
    } else if constexpr (kPairCount == 4) {
      return {1, 0.375, 0.75, 3};
    } else {
      return {1, 0.375, 0.625, 1.5, 3};
    }
  }();

  static constexpr double get_finite_point(int index) {
    if (index == 0) return 0;
    return (index % 2 == 1 ? 1 : -1) * kPairPoints[(index - 1) / 2];
  }

  static constexpr double compute_power(double base, int exponent) {
    double result = 1;
    for (int i = 0; i < exponent; ++i) result *= base;
    return result;
  }

  // The coefficients, lowest degree first, of Q(z), the product of (z - a^2) over all pairs except
  // `skipped`. M(x) = x Q(x^2) with no pair skipped, and M(x) / (x - a) = (x^2 + a x) Q(x^2) with
  // the pair of a skipped.
  static constexpr std::array<double, kPairCount + 1> make_pair_polynomial(int skipped = -1) {
    std::array<double, kPairCount + 1> q{1};
    for (int pair = 0; pair < kPairCount; ++pair) {
      if (pair == skipped) continue;
      const double root = compute_power(kPairPoints[pair], 2);
      for (int k = kPairCount; k >= 0; --k) q[k] = (k > 0 ? q[k - 1] : 0) - root * q[k];
    }
    return q;
  }

  static constexpr auto make_leave_one_out_polynomials() {
    std::array<std::array<double, kPairCount + 1>, kPairCount> polynomials{};
    for (int pair = 0; pair < kPairCount; ++pair) polynomials[pair] = make_pair_polynomial(pair);
    return polynomials;
  }

  // M'(p) for the finite point `index`. For p = 1 it is also the output of B for an all-ones
  // signal; B's output at every other point is 0.
  static constexpr double compute_derivative(int index) {
    double product = 1;
    for (int other = 0; other < kPointCount - 1; ++other) {
      if (other != index) product *= get_finite_point(index) - get_finite_point(other);
    }
    return product;
  }

  // The matrix G.
  static constexpr std::array<std::array<double, kKernelSize>, kPointCount>
  make_filter_transform() {
    std::array<std::array<double, kKernelSize>, kPointCount> g{};
    for (int p = 0; p < kPointCount - 1; ++p) {
      for (int k = 0; k < kKernelSize; ++k)
        g[p][k] = compute_power(get_finite_point(p), k) / compute_derivative(p);
    }
    g[kPointCount - 1][kKernelSize - 1] = 1;
    return g;
  }
};

}  // namespace patchcraft::kernels::simd
