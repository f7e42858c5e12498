#include "tests/cuda/fused_case.h"

#include <cmath>

#include "engine/autograd.h"
#include "engine/ops/fused.h"
#include "layers/verification.h"
#include "patchcraft/models/paper/srm.h"

namespace patchcraft::tests {
namespace {

double round_significand_to_8_bits(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

// Rounds input - offsets[channel] and adds the offset back. The gradient is the identity.
Tensor round_to_bf16(const Context& context, const Tensor& input, const Tensor& offsets = {}) {
  std::vector<double> values = to_vector(input);
  const std::vector<double> offset = offsets.defined() ? to_vector(offsets) : std::vector{0.0};
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = round_significand_to_8_bits(values[i] - offset[i % offset.size()]) +
                offset[i % offset.size()];
  Tensor output = Tensor::from(input.shape(), values);
  if (context.tape != nullptr)
    context.tape->record(output, {input},
                         [](const Tensor& grad_output) { return Tensors{grad_output}; });
  return output;
}

Tensor make_rgb_input(const Shape& shape, bool is_low_contrast, uint64_t seed,
                      const Tensor& prototype) {
  Random random(seed);
  std::vector<uint8_t> bytes(count_elements(shape));
  for (uint8_t& byte : bytes)
    byte = is_low_contrast ? 200 + random.sample_uniform_int(12) : random.sample_uniform_int(256);
  return ops::normalize_u8(Tensor::from(shape, bytes).to(prototype.device()), prototype.dtype());
}

Tensor compute_unfused(const Context& context, const std::vector<ops::ConvBlock>& blocks, Tensor x,
                       const Tensor& minuend = {}) {
  for (const ops::ConvBlock& block : blocks) {
    const bool is_rgb = x.shape()[3] == 3;
    if (block.filters.defined()) x = ops::filter_bank(context, x, block.filters);
    x = ops::conv2d(context, is_rgb ? x : round_to_bf16(context, x),
                    is_rgb ? block.weight : round_to_bf16(context, block.weight), block.bias,
                    block.geometry);
    if (context.training) x = round_to_bf16(context, x, block.bias);
    x = ops::clamp(context, ops::batch_norm(context, x, *block.norm), block.activation);
    if (block.has_pool) x = ops::avg_pool2d(context, x, kernels::kFusedPool);
  }
  return minuend.defined() ? ops::subtract(context, round_to_bf16(context, minuend), x) : x;
}

// Returns the minuend, the image, and each block's weight, bias, gamma and beta.
Tensors make_random_inputs(const FusedCase& test_case) {
  Random random(2);
  Shape result = test_case.image;
  result[3] = test_case.channels.back();
  Tensors inputs = {make_random_tensor(result, random),
                    make_random_tensor(test_case.image, random)};
  int64_t in_channels = test_case.image[3] * (test_case.has_filters ? 30 : 1);
  for (const int64_t out_channels : test_case.channels) {
    inputs.push_back(make_random_tensor({out_channels, in_channels, 3, 3}, random,
                                        1 / std::sqrt(9 * in_channels)));
    for (int i = 0; i < 3; ++i) inputs.push_back(make_random_tensor({out_channels}, random));
    in_channels = out_channels;
  }
  return inputs;
}

Tensors compute_results(const FusedCase& test_case, const Backend& backend, DType dtype) {
  Tensors statistics;
  const auto apply = [&](Context context, const Tensors& inputs) {
    context.training = test_case.training;
    std::vector<ops::ConvBlock> blocks;
    for (size_t i = 2; i < inputs.size(); i += 4) {
      const Shape& shape = inputs[i + 2].shape();
      const ops::BatchNormState norm{inputs[i + 2], inputs[i + 3], make_constant(shape, inputs[0]),
                                     Tensor::full(shape, 0.5, dtype, backend.device),
                                     Tensor::full({}, 0, DType::i64, backend.device)};
      statistics.insert(statistics.end(),
                        {norm.running_mean, norm.running_variance, norm.batches_tracked});
      blocks.push_back(
          {{}, inputs[i], inputs[i + 1], ConvGeometry::same(3), norm, test_case.activation});
    }
    if (test_case.has_filters)
      blocks.front().filters = make_srm_filters().to(dtype).to(backend.device);
    blocks.back().has_pool = test_case.has_pool;
    // Filters get a bright, low-contrast image, which needs the most precision. The exception is an
    // image under 5 pixels wide or high: there the response to the padding dominates, and bf16
    // cannot represent the texture beside it.
    const bool is_low_contrast =
        test_case.has_filters && std::min(test_case.image[1], test_case.image[2]) >= 5;
    const Tensor image = test_case.image[3] == 3
                             ? make_rgb_input(test_case.image, is_low_contrast, 1, inputs[0])
                             : inputs[1];
    const bool is_fused = backend.device == Device::cuda;
    if (test_case.training) {
      const Tensor minuend = test_case.has_minuend ? inputs[0] : Tensor();
      return is_fused ? ops::fused_training(context, blocks, image, minuend)
                      : compute_unfused(context, blocks, image, minuend);
    }
    if (!test_case.has_minuend) {
      return is_fused ? ops::fused_inference(context, blocks[0], image)
                      : compute_unfused(context, blocks, image);
    }
    // In inference, the minuend is the block's result for a second image.
    const Tensor left = test_case.image[3] == 3
                            ? make_rgb_input(test_case.image, false, 3, inputs[0])
                            : make_constant(test_case.image, inputs[0], 3);
    return is_fused
               ? ops::fused_inference(context, blocks[0], left, image)
               : compute_unfused(context, blocks, image, compute_unfused(context, blocks, left));
  };
  Tensors inputs = make_random_inputs(test_case);
  for (Tensor& input : inputs) input = input.to(dtype).to(backend.device);
  if (!test_case.training) return {apply(Context::from_backend(backend), inputs).to(Device::cpu)};
  Tensors results = run_forward_and_backward({{}, apply}, backend, inputs);
  for (const Tensor& statistic : statistics) results.push_back(statistic.to(Device::cpu));
  return results;
}

}  // namespace

// The sizes straddle the tile size (16) and the pooled tile size (14), to test partial tiles.
FusedCase FusedCase::make_random(Random& random, bool training) {
  const auto in_channels = pick_random<int64_t>(random, {3, 3, 3, 16, 32, 64});
  FusedCase test_case{{2, pick_random<int64_t>(random, {1, 2, 5, 14, 15, 17}),
                       pick_random<int64_t>(random, {1, 3, 16, 17, 29, 33}), in_channels},
                      {},
                      training};
  if (random.sample_uniform_int(2) == 0) std::swap(test_case.image[1], test_case.image[2]);
  if (test_case.image[1] * test_case.image[2] < 16)
    test_case.image[0] = 12;  // For stable BatchNorm statistics.
  for (int64_t count = training ? 1 + random.sample_uniform_int(2) : 1; count > 0; --count)
    test_case.channels.push_back(pick_random<int64_t>(random, {16, 32, 64}));
  test_case.has_filters = in_channels == 3 && random.sample_uniform_int(3) > 0;
  test_case.has_pool = random.sample_uniform_int(3) == 0;
  test_case.has_minuend = !test_case.has_pool && random.sample_uniform_int(2) == 0;
  test_case.activation = pick_random<Clamp>(random, {Clamp::relu(), {-1, 0.5}, {}, {}});
  return test_case;
}

Tensors FusedCase::run_on_gpu() const {
  return compute_results(*this, kGpuBf16, DType::f32);
}

Tensors FusedCase::compute_expected() const {
  return compute_results(*this, {Kernels::reference}, DType::f64);
}

// The bf16 rounding error is 0.004, and the terms of a gradient can mostly cancel. With a clamp, an
// occasional value still crosses the threshold and changes its whole gradient term, so those
// gradients are compared by the L2 norm with a larger tolerance.
double FusedCase::compute_normalized_error(const Tensors& actual, const Tensors& expected) const {
  double max_error = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = compute_relative_error(actual[i], expected[i]);
    if (get_max_magnitude(expected[i]) < 1e-9) {
      max_error =
          std::max(max_error, all_finite(actual[i]) ? get_max_magnitude(actual[i]) / 1e-6 : error);
    } else if (i > 0 && std::isfinite(activation.min_value) && std::isfinite(error)) {
      max_error = std::max(max_error, compute_relative_l2_error(actual[i], expected[i], 0) / 0.08);
    } else {
      max_error = std::max(max_error, error / 0.03);
    }
  }
  return max_error;
}

std::ostream& operator<<(std::ostream& out, const FusedCase& test_case) {
  return out << to_string(test_case.image) << " to " << to_string(test_case.channels)
             << (test_case.has_filters ? ", filtered" : "")
             << (test_case.has_pool ? ", pooled" : "")
             << (test_case.has_minuend ? ", subtracted" : "") << ", min_value "
             << test_case.activation.min_value;
}

}  // namespace patchcraft::tests
