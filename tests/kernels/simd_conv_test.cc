// Fused inference on every instruction set, compared with the Eigen kernels in f64.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/ops/fused.h"
#include "kernels/simd/instruction_sets.h"
#include "kernels/threads.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

// The f32 rounding error is 6e-8. Winograd amplifies it by 150 on average and by more in a tile's
// corners, and this bounds the maximum over thousands of values. An indexing bug gives about 1.
constexpr double kTolerance = 5e-4;

struct ConvCase {
  ops::ConvBlock block;
  Tensor input;
};

// The sizes straddle the tile size (8) and the strip width (64), to test partial tiles and strips.
ConvCase make_random_case(uint64_t seed) {
  Random random(seed);
  const bool with_filters = seed % 4 == 0;
  const int64_t filter_count = with_filters ? 1 + random.sample_uniform_int(4) : 1;
  const int64_t in_channels = pick_random<int64_t>(random, {1, 3, 3, 5, 16, 17, 32, 32, 48});
  const int64_t out_channels = pick_random<int64_t>(random, {16, 32, 32, 48});
  const int64_t size = with_filters ? 3 : pick_random<int64_t>(random, {3, 3, 3, 5, 7});
  const int64_t height = pick_random<int64_t>(random, {1, 2, 3, 7, 8, 9, 16, 17, 26});
  const int64_t width = pick_random<int64_t>(random, {1, 2, 5, 8, 9, 31, 33, 64, 65, 73});
  ConvCase result{
      {.weight = make_random_tensor({out_channels, in_channels * filter_count, size, size}, random,
                                    1 / std::sqrt(in_channels * filter_count * size * size)),
       .bias = make_random_tensor({out_channels}, random),
       .geometry = ConvGeometry::same(size)},
      make_random_tensor(
          {1 + random.sample_uniform_int(width < 10 ? 10 : 2), height, width, in_channels},
          random)};
  if (with_filters) {
    const int64_t filter_size = pick_random<int64_t>(random, {1, 3, 5, 5});
    result.block.filters = make_random_tensor({filter_count, 1, filter_size, filter_size}, random,
                                              1.0 / static_cast<double>(filter_size));
  }
  if (random.sample_uniform_int(2) == 0) {
    result.block.norm = {make_random_tensor({out_channels}, random),
                         make_random_tensor({out_channels}, random),
                         make_random_tensor({out_channels}, random),
                         Tensor::full({out_channels}, random.sample_uniform(0.5, 2))};
  }
  result.block.activation = pick_random<Clamp>(random, {{}, Clamp::relu(), {-2, 3}});
  result.block.has_pool = random.sample_uniform_int(3) == 0;
  return result;
}

Tensor compute_unfused(const ops::ConvBlock& block, const Tensor& input) {
  const auto to_f64 = [](const Tensor& tensor) { return tensor.to(DType::f64); };
  Tensor x = to_f64(input);
  if (block.filters.defined()) x = ops::filter_bank({}, x, to_f64(block.filters));
  x = ops::conv2d({Kernels::reference}, x, to_f64(block.weight), to_f64(block.bias),
                  block.geometry);
  if (const auto& norm = block.norm) {
    x = ops::batch_norm({}, x,
                        {to_f64(norm->gamma), to_f64(norm->beta), to_f64(norm->running_mean),
                         to_f64(norm->running_variance)});
  }
  x = ops::clamp({}, x, block.activation);
  return block.has_pool ? ops::avg_pool2d({}, x, kernels::kFusedPool) : x;
}

TEST_CASE("fused inference with and without subtraction matches the unfused ops") {
  const GuardedMemory guarded_memory;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    const ConvCase test_case = make_random_case(seed);
    INFO("seed ", seed, ", input ", to_string(test_case.input.shape()), ", weight ",
         to_string(test_case.block.weight.shape()));
    Random random(seed, 1);
    const Tensor other = make_random_tensor(test_case.input.shape(), random);
    const Tensor expected = compute_unfused(test_case.block, test_case.input);
    const Tensor difference = ops::subtract({}, expected, compute_unfused(test_case.block, other));
    ops::InferenceCache cache;
    const auto run_fused = [&](const Tensor& input, const Tensor& subtrahend_input = {}) {
      return ops::fused_inference({}, test_case.block, input, subtrahend_input, &cache);
    };
    for_each_instruction_set([&] {
      CHECK(compute_relative_error(run_fused(test_case.input), expected) < kTolerance);
      CHECK(compute_relative_error(run_fused(test_case.input, other), difference) < 2 * kTolerance);
    });
  }
}

TEST_CASE("fused inference is bitwise identical for any thread count and batch size") {
  for (uint64_t seed = 200; seed < 240; ++seed) {
    INFO("seed ", seed);
    const ConvCase test_case = make_random_case(seed);
    ops::InferenceCache cache;
    const auto run_fused = [&](const Tensor& input, const Tensor& subtrahend_input = {}) {
      return ops::fused_inference({}, test_case.block, input, subtrahend_input, &cache);
    };
    kernels::set_thread_count(1);
    const Tensor expected = run_fused(test_case.input);
    for (const int threads : {2, 3, 7}) {
      kernels::set_thread_count(threads);
      CHECK(is_bitwise_equal(run_fused(test_case.input), expected));
    }
    const auto get_last_image = [](const Tensor& batch) {
      Shape shape = batch.shape();
      const size_t size = batch.bytes().size() / std::exchange(shape[0], 1);
      return Tensor::from_bytes(shape, DType::f32, batch.bytes().last(size));
    };
    CHECK(is_bitwise_equal(run_fused(get_last_image(test_case.input)), get_last_image(expected)));
  }
  kernels::set_thread_count(kernels::count_available_cores());
}

TEST_CASE("a DC offset does not amplify the rounding errors of a high-pass convolution") {
  Random random(1);
  Tensor input = make_random_tensor({1, 40, 40, 3}, random, 1e-3);
  for (float& value : input.mutable_values<float>()) value += 1;
  Tensor weight = make_random_tensor({32, 3, 7, 7}, random);
  const std::span<float> taps = weight.mutable_values<float>();
  for (size_t i = 0; i < taps.size(); ++i) {  // Each column sums to zero.
    const size_t row = i / 7 % 7;
    if (row >= 3) taps[i] = row == 3 ? 0 : -taps[i - (2 * row - 6) * 7];
  }
  const ops::ConvBlock block{
      .weight = weight, .bias = Tensor::full({32}, 0), .geometry = ConvGeometry::same(7)};
  const std::vector<double> expected = to_vector(compute_unfused(block, input));
  for_each_instruction_set([&] {
    const std::vector<double> actual = to_vector(ops::fused_inference({}, block, input));
    double max_error = 0;
    for (size_t i = size_t{8} * 40 * 32; i < size_t{32} * 40 * 32; ++i) {  // Excludes the padding.
      max_error = std::max(max_error, std::abs(actual[i] - expected[i]));
    }
    CHECK(max_error < 5e-6);
  });
}

TEST_CASE("a fused activation propagates NaN") {
  ConvCase test_case = make_random_case(1);
  test_case.block.activation = Clamp::relu();
  test_case.input.mutable_values<float>()[0] = std::numeric_limits<float>::quiet_NaN();
  CHECK_FALSE(all_finite(compute_unfused(test_case.block, test_case.input)));
  for_each_instruction_set(
      [&] { CHECK_FALSE(all_finite(ops::fused_inference({}, test_case.block, test_case.input))); });
}

TEST_CASE("choosing an instruction set changes the code that runs") {
  namespace simd = kernels::simd;
  CHECK(get_error_message([] { simd::set_instruction_set("z80"); }) == Containing{"cannot run"});
#ifdef __x86_64__
  // Only AVX2 and later have fused multiply-add, which rounds differently.
  const ConvCase test_case = make_random_case(2);
  const Tensor best = ops::fused_inference({}, test_case.block, test_case.input);
  const bool best_has_fma = simd::get_current_instruction_set().starts_with("avx");
  for_each_instruction_set([&] {
    const bool has_fma = simd::get_current_instruction_set().starts_with("avx");
    if (has_fma != best_has_fma)
      CHECK_FALSE(
          is_bitwise_equal(ops::fused_inference({}, test_case.block, test_case.input), best));
  });
#endif
}

}  // namespace
}  // namespace patchcraft::tests
