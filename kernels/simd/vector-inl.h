// Float vectors, and vectorized forms of the formulas in row_ops.h.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Vector = hn::Vec<FloatTag>;
inline constexpr int64_t kLanes = hn::MaxLanes(FloatTag());

HWY_INLINE Vector splat(float value) {
  return hn::Set(FloatTag(), value);
}

HWY_INLINE Vector load(const float* source) {
  return hn::LoadU(FloatTag(), source);
}

HWY_INLINE void store(Vector value, float* destination) {
  hn::StoreU(value, FloatTag(), destination);
}

class VectorClamp {
 public:
  explicit VectorClamp(Clamp limits)
      : min_value_(splat(static_cast<float>(limits.min_value))),
        max_value_(splat(static_cast<float>(limits.max_value))) {}

  HWY_INLINE Vector operator()(Vector x) const {
    x = hn::IfThenElse(hn::Lt(x, min_value_), min_value_, x);  // Min and Max may drop a NaN.
    return hn::IfThenElse(hn::Gt(x, max_value_), max_value_, x);
  }

  HWY_INLINE Vector gradient(Vector x, Vector grad_output) const {
    return hn::IfThenElseZero(hn::And(hn::Gt(x, min_value_), hn::Lt(x, max_value_)), grad_output);
  }

 private:
  Vector min_value_;
  Vector max_value_;
};

// An Activation, for one vector of channels.
class VectorActivation {
 public:
  VectorActivation(const Activation& activation, int64_t channel)
      : scale_(load(&activation.scale[channel])),
        shift_(load(&activation.shift[channel])),
        clamp_(activation.clamp) {}

  HWY_INLINE Vector operator()(Vector z) const { return clamp_(hn::MulAdd(scale_, z, shift_)); }

  // Returns `factor` where the clamp does not saturate, and zero elsewhere. Multiply a gradient by
  // the result: masking the gradient itself would make its load depend on the load of z.
  HWY_INLINE Vector zero_where_saturated(Vector z, Vector factor) const {
    return clamp_.gradient(hn::MulAdd(scale_, z, shift_), factor);
  }

 private:
  Vector scale_;
  Vector shift_;
  VectorClamp clamp_;
};

// An OutputGradient, for one vector of channels.
class VectorGradient {
 public:
  VectorGradient(const OutputGradient& gradient, int64_t channel)
      : activation_(gradient.activation, channel),
        grad_output_coefficient_(load(&gradient.grad_output_coefficient[channel])),
        input_coefficient_(load(&gradient.input_coefficient[channel])),
        constant_(load(&gradient.constant[channel])) {}

  HWY_INLINE Vector operator()(Vector z, Vector grad_output) const {
    return hn::MulAdd(activation_.zero_where_saturated(z, grad_output_coefficient_), grad_output,
                      hn::MulAdd(input_coefficient_, z, constant_));
  }

 private:
  VectorActivation activation_;
  Vector grad_output_coefficient_;
  Vector input_coefficient_;
  Vector constant_;
};

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
