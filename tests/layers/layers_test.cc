// verification_test.cc compares the layers' results with PyTorch's.
#include "layers/layers.h"

#include "layers/gradients.h"
#include "layers/residual.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("a convolution is initialized with Kaiming's variance") {
  Conv2d conv(32, 32, ConvGeometry::same(3));
  Random random(3);
  conv.initialize(random);
  double sum_of_squares = 0;
  for (const double value : to_vector(*conv.weight)) sum_of_squares += value * value;
  CHECK(sum_of_squares / 32 == doctest::Approx(2).epsilon(0.05));
}

TEST_CASE("Dropout samples a new mask for each call and layer, reproducibly from the seed") {
  Sequential network;
  network.add(Dropout(0.25)).add(Dropout(0.25));
  const Tensor ones = Tensor::full({4000}, 1);
  const Context training = {.training = true};
  const Layer& first_layer = *network.get_layers()[0];
  const Tensor mask = first_layer(training, ones);
  CHECK_FALSE(is_bitwise_equal((*network.get_layers()[1])(training, ones), mask));
  CHECK_FALSE(is_bitwise_equal(first_layer(training, ones), mask));

  // As in PyTorch, the remaining elements are divided by 1 - probability.
  int zero_count = 0;
  for (const double value : to_vector(mask)) {
    if (value == 0) ++zero_count;
    if (value != 0) REQUIRE(value == doctest::Approx(1 / 0.75));
  }
  CHECK(zero_count == doctest::Approx(1000).epsilon(0.1));

  const auto sample_output = [&](uint64_t seed) {
    Random random(seed);
    network.initialize(random);
    return network(training, ones);
  };
  CHECK(is_bitwise_equal(sample_output(1), sample_output(1)));
  CHECK_FALSE(is_bitwise_equal(sample_output(1), sample_output(2)));
  CHECK(is_bitwise_equal(network({}, ones), ones));
}

TEST_CASE("an unregistered Dropout throws in training") {
  const Tensor ones = Tensor::full({4}, 1);
  CHECK(get_error_message([&] { Dropout(0.5)({.training = true}, ones); }) ==
        Containing{"register_module()"});
  CHECK(is_bitwise_equal(Dropout(0.5)({}, ones), ones));
}

TEST_CASE("Residual takes any layer, and calls the forward of a subclass") {
  struct Square : Sequential {
    Tensor forward(const Context& context, Tensor input) const override {
      return ops::mul(context, input, input);
    }
  };
  const Tensor input = Tensor::full({1}, 3);
  CHECK(to_vector(Residual(Square())({}, input)).at(0) == 9 + 3);
  CHECK(to_vector(Residual(Hardtanh(0, 1), Square())({}, input)).at(0) == 1 + 9);
}

TEST_CASE("the weight gradient of a large Linear layer sums all chunks of the batch") {
  constexpr int64_t kRowCount = 35;  // The kernel's chunks have 32 rows of this size.
  const Linear linear(1024, 512);
  Tensor input = Tensor::full({kRowCount, 1024}, 0);
  for (int64_t row = 0; row < kRowCount; ++row)
    input.mutable_values<float>()[row * 1024 + 7] = static_cast<float>(row + 1);
  const auto compute_loss = [&](const Context& context) {
    return ops::mean(context, linear(context, input));
  };
  const Tensor gradient =
      compute_loss_and_gradients(linear, {}, compute_loss).gradients.at("weight");
  // The mean of 1, ..., 35 is 18.
  CHECK(512 * gradient.values<float>()[511 * 1024 + 7] == doctest::Approx(18));
}

TEST_CASE("residual blocks give the same gradients on the tuned and the reference kernels") {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    INFO("seed ", seed);
    Random random(seed);
    const auto make_block = [&](int64_t in_channels) {
      Sequential block;
      block.add(Conv2d(in_channels, 16, ConvGeometry::same(3), /*has_bias=*/seed % 2 == 0))
          .add(BatchNorm2d(16))
          .add(ReLU());
      return block;
    };
    Sequential network;
    network.add(make_block(3)).add(Residual(make_block(16))).add(make_block(16));
    randomize_module(network, random);
    network.set_frozen(true, pick_random(random, {"0", "1", "2", "2.0.weight"}));

    const Tensor input = make_random_tensor({2, 5, 6, 3}, random);
    CHECK(compute_relative_error(network({Kernels::tuned}, input),
                                 network({Kernels::reference}, input)) < 1e-4);
    const auto compute_gradients = [&](Kernels kernels) {
      const auto compute_loss = [&](const Context& context) {
        const Tensor output = network(context, input);
        return ops::mean(context, ops::mul(context, output, output));
      };
      return compute_loss_and_gradients(network, {kernels}, compute_loss).gradients;
    };
    const NamedTensors gradients = compute_gradients(Kernels::tuned);
    for (const auto& [name, expected] : compute_gradients(Kernels::reference)) {
      INFO(name);
      if (name.ends_with(".0.bias")) continue;  // Before BatchNorm its gradient is rounding noise.
      CHECK(compute_relative_error(gradients.at(name), expected) < 1e-3);
    }
  }
}

}  // namespace
}  // namespace patchcraft::tests
