// The ops on the CPU, against their definitions and on invalid arguments.
#include "engine/ops/ops.h"

#include <algorithm>
#include <cmath>

#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using Values = std::vector<double>;

const Context kReference{Kernels::reference};

Tensor make_tensor(const Shape& shape, const Values& values) {
  return Tensor::from(shape, values);
}

Tensor compute_naive_conv(const Tensor& input, const Tensor& weight, const Tensor& bias,
                          ConvGeometry geometry) {
  const kernels::ImageShape input_shape{input.shape()[0], input.shape()[1], input.shape()[2],
                                        input.shape()[3]};
  const kernels::ImageShape output_shape = geometry.output(input_shape, bias.size());
  const Values x = to_vector(input);
  const Values w = to_vector(weight);
  const Values b = to_vector(bias);
  const int64_t weights_per_filter = weight.size() / output_shape.channels;
  Values y(output_shape.size());
  for (int64_t i = 0; i < output_shape.size(); ++i) {
    const int64_t o = i % output_shape.channels;
    const int64_t pixel = i / output_shape.channels;
    y[i] = b[o];
    for (int64_t tap = 0; tap < weights_per_filter; ++tap) {
      const int64_t row =
          geometry.get_input_start(pixel / output_shape.width % output_shape.height) +
          tap / geometry.kernel_size % geometry.kernel_size;
      const int64_t column =
          geometry.get_input_start(pixel % output_shape.width) + tap % geometry.kernel_size;
      if (!input_shape.contains(row, column)) continue;
      y[i] += w[o * weights_per_filter + tap] *
              x[input_shape.offset(pixel / output_shape.width / output_shape.height, row, column) +
                tap / geometry.kernel_size / geometry.kernel_size];
    }
  }
  return make_tensor(
      {output_shape.batch, output_shape.height, output_shape.width, output_shape.channels}, y);
}

TEST_CASE("conv2d is a cross-correlation with zero padding") {
  const Tensor output = ops::conv2d(kReference, make_tensor({1, 2, 2, 1}, {1, 2, 3, 4}),
                                    make_tensor({1, 1, 3, 3}, {0, 0, 0, 0, 1, 10, 0, 100, 0}),
                                    make_tensor({1}, {0.5}), ConvGeometry::same(3));
  CHECK(to_vector(output) == Values{321.5, 402.5, 43.5, 4.5});
}

TEST_CASE("conv2d follows its definition for any shape, on the reference and the tuned kernels") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    const ConvGeometry geometry = seed % 4 == 0 ? ConvGeometry::same(3)
                                                : ConvGeometry{1 + random.sample_uniform_int(4),
                                                               1 + random.sample_uniform_int(3),
                                                               random.sample_uniform_int(3)};
    const int64_t in_channels = 1 + random.sample_uniform_int(5);
    const int64_t out_channels = seed % 2 == 0 ? 16 : 1 + random.sample_uniform_int(7);
    const Tensor x =
        make_random_tensor({1 + random.sample_uniform_int(2), 4 + random.sample_uniform_int(6),
                            4 + random.sample_uniform_int(6), in_channels},
                           random);
    const Tensor w = make_random_tensor(
        {out_channels, in_channels, geometry.kernel_size, geometry.kernel_size}, random);
    const Tensor b = make_random_tensor({out_channels}, random);
    const Tensor expected = compute_naive_conv(x, w, b, geometry);
    CHECK(compute_relative_error(ops::conv2d(kReference, x, w, b, geometry), expected) < 1e-5);
    CHECK(compute_relative_error(ops::conv2d({Kernels::tuned}, x, w, b, geometry), expected) <
          1e-4);
    CHECK(compute_relative_error(
              ops::conv2d({}, x.to(DType::f64), w.to(DType::f64), b.to(DType::f64), geometry),
              expected) < 1e-13);
  }
}

TEST_CASE("filter_bank orders its output by channel, then by filter") {
  const Tensor output = ops::filter_bank({}, make_tensor({1, 1, 1, 2}, {1, 10}),
                                         make_tensor({3, 1, 1, 1}, {1, 2, 3}));
  CHECK(to_vector(output) == Values{1, 2, 3, 10, 20, 30});
}

TEST_CASE("avg_pool2d divides by the whole window, also at an edge") {
  const Tensor output = ops::avg_pool2d({}, Tensor::full({1, 3, 4, 1}, 9, DType::f64), {3, 2, 1});
  CHECK(output.shape() == Shape{1, 2, 2, 1});
  CHECK(to_vector(output) == Values{4, 6, 4, 6});
}

TEST_CASE("adaptive_avg_pool2d has overlapping windows if output_size does not divide the input") {
  const Tensor input = make_tensor({1, 1, 3, 1}, {2, 4, 12});
  CHECK(to_vector(ops::adaptive_avg_pool2d({}, input, 1)) == Values{6});
  CHECK(to_vector(ops::adaptive_avg_pool2d({}, input, 2)) == Values{3, 8, 3, 8});
}

TEST_CASE("batch_norm has epsilon under the square root") {
  const ops::BatchNormState state{make_tensor({2}, {2, -1}),       make_tensor({2}, {10, 0}),
                                  make_tensor({2}, {1, 0}),        make_tensor({2}, {3, 15}),
                                  Tensor::full({}, 0, DType::i64), 1};
  CHECK(to_vector(ops::batch_norm({}, make_tensor({1, 1, 1, 2}, {5, 8}), state)) == Values{14, -2});
}

TEST_CASE("clamp, subtract, linear and normalize_u8") {
  const Tensor x = make_tensor({3}, {-7, 1, 6});
  CHECK(to_vector(ops::clamp({}, x, {-5, 5})) == Values{-5, 1, 5});
  CHECK(to_vector(ops::clamp({}, x, Clamp::relu())) == Values{0, 1, 6});
  CHECK(to_vector(ops::subtract({}, x, make_tensor({3}, {1, 2, 3}))) == Values{-8, -1, 3});
  CHECK(to_vector(ops::linear({}, x, make_tensor({2, 3}, {1, 0, 0, 0, 10, 1}),
                              make_tensor({2}, {1, 2}))) == Values{-6, 18});
  CHECK(to_vector(ops::normalize_u8(Tensor::from<uint8_t>({3}, {0, 51, 255}), DType::f64)) ==
        Values{0, 0.2, 1});
}

TEST_CASE("an op's error names the op, the expected and the actual value") {
  const Tensor image = Tensor::full({1, 4, 4, 3}, 0);
  const Tensor bias = Tensor::full({16}, 0);
  CHECK(get_error_message([&] {
          ops::conv2d({}, image, Tensor::full({16, 2, 3, 3}, 0), bias, ConvGeometry::same(3));
        }) == "conv2d: expected the weight to be f32 [16, 3, 3, 3], got f32 [16, 2, 3, 3]");
  CHECK(get_error_message([&] { ops::avg_pool2d({}, image, {5, 1, 0}); }) ==
        Containing{"does not fit"});
  CHECK(get_error_message([&] { ops::avg_pool2d({}, bias, {1, 1, 0}); }) == Containing{"4 axes"});
  CHECK(get_error_message([&] { ops::subtract({}, image, image.to(DType::f64)); }) ==
        Containing{"got f64"});
  CHECK(get_error_message([&] { ops::clamp({}, image.to(DType::u8), {}); }) ==
        Containing{"got u8"});
  CHECK(get_error_message([&] { ops::clamp({}, image, {1, 0}); }) ==
        Containing{"min_value <= max_value"});
  CHECK(get_error_message([&] { ops::batch_norm({}, image, {bias, bias, bias, bias}); }) ==
        Containing{"gamma"});
  CHECK(get_error_message([&] { ops::filter_bank({}, image, Tensor::full({1, 1, 2, 2}, 0)); }) ==
        Containing{"filters"});
  CHECK(get_error_message([&] { ops::linear({}, image, Tensor::full({16, 4}, 0), bias); }) ==
        Containing{"[16, 3]"});
}

TEST_CASE("ops reject invalid axes, shapes, labels and settings") {
  const Tensor matrix = Tensor::full({2, 3}, 0);
  const Tensor image = Tensor::full({1, 1, 1, 2}, 0);
  const Tensor vector = Tensor::full({2}, 1);
  const auto get_label_error = [&](const std::vector<int64_t>& labels) {
    return get_error_message(
        [&] { ops::cross_entropy({}, matrix, Tensor::from({std::ssize(labels)}, labels)); });
  };
  CHECK(get_label_error({0, 3}) == "cross_entropy: label 3 is outside [0, 3)");
  CHECK(get_label_error({-1, 0}) == Containing{"label -1"});
  CHECK(get_label_error({0}) == Containing{"i64 [2], got i64 [1]"});
  CHECK(get_error_message([&] { ops::sum({}, matrix, 2); }) ==
        "sum: axis 2 is out of range for [2, 3]");
  CHECK(get_error_message([&] { ops::mean({}, matrix, -3); }) == Containing{"axis -3"});
  CHECK(get_error_message([&] { ops::mean({}, Tensor::full({0}, 0)); }) ==
        Containing{"nonzero length"});
  CHECK(get_error_message([&] { ops::mul({}, matrix, {}); }) ==
        "mul: the right operand is undefined");
  CHECK(get_error_message([&] { ops::matmul({}, matrix, matrix); }) ==
        Containing{"[3, 3], got f32 [2, 3]"});
  CHECK(get_error_message([&] { ops::concat({}, {}, 0); }) == Containing{"at least one input"});
  CHECK(get_error_message([&] { ops::concat({}, {matrix, vector}, 1); }) ==
        Containing{"input 1 to have 2 axes"});
  CHECK(get_error_message([&] { ops::concat({}, {matrix, matrix.reshaped({3, 2})}, 1); }) ==
        Containing{"input 1 to be f32 [2, 2]"});
  CHECK(get_error_message([&] { ops::flatten({}, vector); }) == Containing{"2 or more axes"});
  CHECK(get_error_message([&] { ops::dropout({}, matrix, NAN, 0); }) == Containing{"probability"});
  CHECK(get_error_message([&] { ops::max_pool2d({}, image, {1, 1, 1}); }) ==
        Containing{"padding 1"});
  CHECK(get_error_message([&] {
          ops::batch_norm({.training = true}, image, {vector, vector, vector, vector});
        }) == Containing{"width >= 2, got 1"});
}

TEST_CASE("the losses do not overflow for large logits") {
  const Tensor logits = Tensor::from<float>({2}, {1000, -1000});
  CHECK(to_vector(ops::binary_cross_entropy_with_logits({}, logits, Tensor::full({2}, 0)))[0] ==
        500);
  CHECK(to_vector(ops::cross_entropy({}, logits.reshaped({1, 2}),
                                     Tensor::full({1}, 1, DType::i64)))[0] == 2000);
}

TEST_CASE("max_pool2d ignores the padding, and propagates NaN") {
  const Values output =
      to_vector(ops::max_pool2d({}, make_tensor({1, 1, 4, 1}, {-3, -2, NAN, -1}), {3, 2, 1}));
  CHECK(output[0] == -2);
  CHECK(std::isnan(output[1]));
}

TEST_CASE("dropout zeroes independent elements at the given rate, only in training") {
  const Tensor ones = Tensor::full({10'000}, 1);
  const Context training{.training = true};
  const auto get_zero_fraction = [](const Tensor& tensor) {
    return std::ranges::count(tensor.values<float>(), 0.0F) / static_cast<double>(tensor.size());
  };
  const Tensor output = ops::dropout(training, ones, 0.25, 1);
  CHECK(is_bitwise_equal(output, ops::dropout(training, ones, 0.25, 1)));
  // The tolerances are four standard deviations.
  CHECK(std::abs(get_zero_fraction(output) - 0.25) < 0.02);
  CHECK(std::abs(get_zero_fraction(ops::dropout(training, output, 0.25, 2)) - 0.4375) < 0.02);
  CHECK(is_bitwise_equal(ops::dropout({}, ones, 0.25, 1), ones));
  CHECK(is_bitwise_equal(ops::dropout(training, ones, 0, 1), ones));
  CHECK(get_zero_fraction(ops::dropout(training, ones, 1, 1)) == 1);
}

}  // namespace
}  // namespace patchcraft::tests
