// Fused loads and stores of the Winograd kernels. These classes copy their parameters, because the
// compiler must assume that any store aliases the TileRow.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// A reader returns one vector of channels, given an index into InputRows and the offset of a pixel
// in that row.

class InputReader {
 public:
  InputReader(const InputRows& rows, int64_t channel) : rows_(rows), channel_(channel) {}

  HWY_INLINE Vector operator()(int64_t row, int64_t offset) const {
    return load(rows_.pointers[row] + offset + channel_);
  }

 private:
  const InputRows& rows_;
  int64_t channel_;
};

// Applies the Activation. Rows in the padding are zero, not activation(0).
class ActivatedReader {
 public:
  ActivatedReader(const InputRows& rows, const Activation& activation, int64_t channel)
      : z_(rows, channel), activation_(activation, channel), is_inside_(rows.is_inside) {}

  HWY_INLINE Vector operator()(int64_t row, int64_t offset) const {
    return is_inside_[row] ? activation_(z_(row, offset)) : splat(0);
  }

 private:
  InputReader z_;
  VectorActivation activation_;
  InputRows::Flags is_inside_;
};

// Computes the gradient of the convolution output z; see OutputGradient.
class GradientReader {
 public:
  GradientReader(const GradientTileRow& tile_row, int64_t channel)
      : z_(tile_row.z, channel),
        grad_output_(tile_row.grad_output, channel),
        gradient_(*tile_row.gradient, channel),
        is_inside_(tile_row.z.is_inside) {}

  HWY_INLINE Vector operator()(int64_t row, int64_t offset) const {
    return is_inside_[row] ? gradient_(z_(row, offset), grad_output_(row, offset)) : splat(0);
  }

 private:
  InputReader z_;
  InputReader grad_output_;
  VectorGradient gradient_;
  InputRows::Flags is_inside_;
};

// In inference, applies the bias, the activation and the subtraction. In training, stores z
// unchanged.
template <bool kInference>
class OutputWriter {
 public:
  explicit OutputWriter(const TileRow& tile_row)
      : clamp_(tile_row.activation),
        rows_(tile_row.output),
        bias_(tile_row.conv->bias.data()),
        subtract_(tile_row.subtract) {}

  // Writes `count` vectors down one pixel column, starting at row `first_row`.
  HWY_INLINE void write(const Vector* sums, int64_t count, int64_t first_row, int64_t offset,
                        int64_t channel) const {
    const Vector bias = load(bias_ + channel);
    PATCHCRAFT_UNROLL
    for (int64_t i = 0; i < count; ++i) {
      float* destination = rows_[first_row + i] + offset + channel;
      if constexpr (!kInference) {
        store(sums[i], destination);
      } else {
        const Vector value = clamp_(hn::Add(sums[i], bias));
        store(subtract_ ? hn::Sub(load(destination), value) : value, destination);
      }
    }
  }

 private:
  VectorClamp clamp_;
  decltype(TileRow::output) rows_;
  const float* bias_;
  bool subtract_;
};

// Accumulates ChannelSums for one vector of channels. In the forward pass the sums belong to this
// block's BatchNorm. In the backward pass the kernel's output is the gradient of the activated
// input, and the sums belong to the previous block's BatchNorm.
template <Pass kPass>
class ChannelSumAccumulator {
 public:
  ChannelSumAccumulator(const TileRow& tile_row, int64_t channel)
      : z_(tile_row.input, channel),
        activation_(*tile_row.input_activation, kPass == Pass::gradient ? channel : 0),
        is_inside_(tile_row.input.is_inside) {}

  // Adds one pixel column of the output of a 3x3 convolution.
  HWY_INLINE void add(const Vector* column, int64_t count, int64_t offset) {
    PATCHCRAFT_UNROLL
    for (int64_t i = 0; i < count; ++i) {
      if (!is_inside_[1 + i]) break;
      const Vector z = kPass == Pass::gradient ? z_(1 + i, offset) : column[i];
      const Vector term =
          kPass == Pass::gradient ? activation_.zero_where_saturated(z, column[i]) : z;
      sum_ = hn::Add(sum_, term);
      sum_times_input_ = hn::MulAdd(term, z, sum_times_input_);
    }
  }

  HWY_INLINE void add_to(float* sums, int64_t channel, int64_t channels) const {
    float* sum_address = sums + channel;
    float* sum_times_input_address = sum_address + channels;
    store(hn::Add(sum_, load(sum_address)), sum_address);
    store(hn::Add(sum_times_input_, load(sum_times_input_address)), sum_times_input_address);
  }

 private:
  InputReader z_;
  VectorActivation activation_;
  InputRows::Flags is_inside_;
  Vector sum_ = splat(0);
  Vector sum_times_input_ = splat(0);
};

template <>
struct ChannelSumAccumulator<Pass::inference> {
  ChannelSumAccumulator(const TileRow& /*tile_row*/, int64_t /*channel*/) {}
  void add(const Vector* /*column*/, int64_t /*count*/, int64_t /*offset*/) {}
  void add_to(float* /*sums*/, int64_t /*channel*/, int64_t /*channels*/) const {}
};

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
