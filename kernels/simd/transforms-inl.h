// The transforms B and A of winograd.h on vectors. Each lane is an independent signal.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// sum + factor * x. After unrolling, `factor` is a compile-time constant and the branches are
// eliminated. Factors a and -a share a register.
HWY_INLINE Vector add_scaled(Vector sum, double factor, Vector x) {
  if (factor == 1) return hn::Add(sum, x);
  if (factor == -1) return hn::Sub(sum, x);
  const Vector magnitude = splat(static_cast<float>(factor < 0 ? -factor : factor));
  return factor < 0 ? hn::NegMulAdd(magnitude, x, sum) : hn::MulAdd(magnitude, x, sum);
}

// The sum of q[k] * d[2k] for k up to `degree`, where q[degree] is 1.
HWY_INLINE Vector combine_alternate_inputs(const double* q, int degree, const Vector* d) {
  Vector sum = d[2 * ptrdiff_t{degree}];
  PATCHCRAFT_UNROLL
  for (ptrdiff_t k = 0; k < degree; ++k) sum = add_scaled(sum, q[k], d[2 * k]);
  return sum;
}

// Stores B d at out[point * stride].
template <typename W>
HWY_INLINE void transform_input(const Vector* d, float* out, int64_t stride) {
  static constexpr auto kAllPairs = W::make_pair_polynomial();
  static constexpr auto kOtherPairs = W::make_leave_one_out_polynomials();
  store(combine_alternate_inputs(kAllPairs.data(), W::kPairCount, d), out);
  PATCHCRAFT_UNROLL
  for (int pair = 0; pair < W::kPairCount; ++pair) {
    const Vector even =
        combine_alternate_inputs(kOtherPairs[pair].data(), W::kPairCount - 1, d + 2);
    const Vector odd = combine_alternate_inputs(kOtherPairs[pair].data(), W::kPairCount - 1, d + 1);
    store(add_scaled(even, W::kPairPoints[pair], odd), out + (2 * pair + 1) * stride);
    store(add_scaled(even, -W::kPairPoints[pair], odd), out + (2 * pair + 2) * stride);
  }
  store(combine_alternate_inputs(kAllPairs.data(), W::kPairCount, d + 1),
        out + (W::kPointCount - 1) * stride);
}

// Like transform_input, but subtracts the DC offset first, so that rounding errors scale with the
// signal's variation. Otherwise a high-pass filter on a bright, smooth image would amplify the
// errors together with the noise residual.
template <typename W>
HWY_INLINE void transform_centered_input(Vector* d, float* out, int64_t stride) {
  // The point set without the point 1 amplifies rounding errors only slightly.
  if (W::kPairPoints[0] != 1) return transform_input<W>(d, out, stride);
  const Vector dc_offset = d[W::kPointCount / 2];
  PATCHCRAFT_UNROLL
  for (int i = 0; i < W::kPointCount; ++i) d[i] = hn::Sub(d[i], dc_offset);
  transform_input<W>(d, out, stride);
  // B maps a constant signal to the point 1 only, so the offset is added back there.
  constexpr double kGain = W::compute_derivative(1);
  store(add_scaled(load(out + stride), kGain, dc_offset), out + stride);
}

// y = A m, with m read from products[point * stride].
template <typename W>
HWY_INLINE void transform_output(const float* products, int64_t stride, Vector* y) {
  PATCHCRAFT_UNROLL
  for (int pair = 0; pair < W::kPairCount; ++pair) {
    const Vector plus = load(products + (2 * pair + 1) * stride);
    const Vector minus = load(products + (2 * pair + 2) * stride);
    const Vector by_parity[] = {hn::Add(plus, minus), hn::Sub(plus, minus)};
    double power = 1;
    PATCHCRAFT_UNROLL
    for (int i = 0; i < W::kTile; ++i) {
      const Vector term = by_parity[i % 2];
      y[i] = pair > 0     ? add_scaled(y[i], power, term)
             : power == 1 ? term
                          : hn::Mul(splat(static_cast<float>(power)), term);
      power *= W::kPairPoints[pair];
    }
  }
  y[0] = hn::Add(y[0], load(products));
  y[W::kTile - 1] = hn::Add(y[W::kTile - 1], load(products + (W::kPointCount - 1) * stride));
}

// Stores A^T y at out[point * stride]: the gradient of m, given that of y.
template <typename W>
HWY_INLINE void transform_output_gradient(const Vector* y, float* out, int64_t stride) {
  store(y[0], out);
  PATCHCRAFT_UNROLL
  for (int pair = 0; pair < W::kPairCount; ++pair) {
    const double a = W::kPairPoints[pair];
    Vector even = y[0];
    Vector odd = y[1];
    double power = 1;
    PATCHCRAFT_UNROLL
    for (int i = 2; i < W::kTile; i += 2) {
      power *= a * a;
      even = add_scaled(even, power, y[i]);
      odd = add_scaled(odd, power, y[i + 1]);
    }
    store(add_scaled(even, a, odd), out + (2 * pair + 1) * stride);
    store(add_scaled(even, -a, odd), out + (2 * pair + 2) * stride);
  }
  store(y[W::kTile - 1], out + (W::kPointCount - 1) * stride);
}

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
