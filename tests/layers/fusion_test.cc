// Every network here is run fused (Kernels::tuned) and compared with Kernels::reference.
#include <algorithm>
#include <ranges>

#include "layers/difference.h"
#include "layers/gradients.h"
#include "layers/layers.h"
#include "layers/residual.h"
#include "layers/sequential.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using Names = std::vector<std::string>;
using ForwardFunction = std::function<Tensor(const Context&)>;

constexpr ConvGeometry k3x3 = ConvGeometry::same(3);

Names list_observed_names(const ForwardFunction& forward, bool training) {
  Names names;
  const auto observer = [&](const std::string& name, const Tensor&) { names.push_back(name); };
  forward({.observer = observer, .training = training});
  return names;
}

// Compares the inference output, and the loss and the gradients of a training step.
void check_matches_reference(Module& network, const ForwardFunction& forward) {
  CHECK(compute_relative_error(forward({Kernels::tuned}), forward({Kernels::reference})) < 1e-4);

  const auto run_training_step = [&](Kernels kernels) {
    return compute_loss_and_gradients(network, {kernels}, [&](const Context& context) {
      const Tensor output = forward(context);
      Random random(9);
      return ops::sum(context,
                      ops::mul(context, output, make_random_tensor(output.shape(), random)));
    });
  };
  const LossAndGradients actual = run_training_step(Kernels::tuned);
  const LossAndGradients expected = run_training_step(Kernels::reference);
  CHECK(compute_relative_error(actual.loss, expected.loss) < 1e-3);
  REQUIRE(actual.gradients.size() == network.parameters().size());
  for (const auto& [name, gradient] : expected.gradients) {
    INFO(name);
    // The absolute term is for a bias before BatchNorm, whose gradient is only rounding error.
    for (const auto [a, e] :
         std::views::zip(to_vector(actual.gradients.at(name)), to_vector(gradient)))
      REQUIRE(std::abs(a - e) < 2e-3 * (1 + std::abs(e)));
  }
}

template <typename Base>
struct Doubled : Base {
  using Base::Base;

  Tensor forward(const Context& context, Tensor input) const override {
    const Tensor output = Base::forward(context, input);
    return ops::add(context, output, output);
  }
};

template <typename Base, typename Subclassed, typename... Arguments>
auto make_layer(const Arguments&... arguments) {
  return std::conditional_t<std::same_as<Base, Subclassed>, Doubled<Base>, Base>(arguments...);
}

TEST_CASE_TEMPLATE("a subclass that overrides forward is not fused", Subclassed, FilterBank, Conv2d,
                   BatchNorm2d, Hardtanh, AvgPool2d, Sequential) {
  Random random(0);
  auto block = make_layer<Sequential, Subclassed>();
  block.add(make_layer<FilterBank, Subclassed>(make_random_tensor({2, 1, 3, 3}, random)))
      .add(make_layer<Conv2d, Subclassed>(6, 16, k3x3))
      .add(make_layer<BatchNorm2d, Subclassed>(16))
      .add(make_layer<Hardtanh, Subclassed>(-1.0, 1.0))
      .add(make_layer<AvgPool2d, Subclassed>(kernels::kFusedPool));
  Sequential network;
  network.add(std::move(block));
  randomize_module(network, random);
  const Tensor input = make_random_tensor({2, 6, 7, 3}, random);
  const auto forward = [&](const Context& context) { return network.forward(context, input); };
  CHECK(list_observed_names(forward, /*training=*/false).size() > 1);
  check_matches_reference(network, forward);
}

// Conv2d, BatchNorm2d and ReLU, with 16 output channels.
Sequential make_block(int64_t in_channels, bool has_bias = true) {
  Sequential block;
  block.add(Conv2d(in_channels, 16, k3x3, has_bias)).add(BatchNorm2d(16)).add(ReLU());
  return block;
}

TEST_CASE("fusion spans nested containers, without bias and with frozen parameters") {
  for (const char* frozen_name : {"a", "b.0", "c.1"}) {
    INFO("frozen: ", frozen_name);
    Sequential network;
    network.add("a", make_block(16, /*has_bias=*/false))
        .add("b", make_block(16))
        .add("c", make_block(16, /*has_bias=*/false))
        .add("pool", AvgPool2d(kernels::kFusedPool));
    Random random(1);
    randomize_module(network, random);
    network.set_frozen(true, frozen_name);
    const Tensor input = make_random_tensor({2, 5, 6, 16}, random);
    const auto forward = [&](const Context& context) { return network.forward(context, input); };
    CHECK(list_observed_names(forward, /*training=*/false) == Names{"a.2", "b.2", "pool"});
    CHECK(list_observed_names(forward, /*training=*/true) == Names{"pool"});
    check_matches_reference(network, forward);
  }
}

TEST_CASE("fusion stops at a residual connection, and continues inside it") {
  Sequential network;
  network.add("stem", make_block(3))
      .add("skip", Residual(make_block(16)))
      .add("top", make_block(16));
  Random random(2);
  randomize_module(network, random);
  const Tensor input = make_random_tensor({2, 5, 6, 3}, random);
  const auto forward = [&](const Context& context) { return network.forward(context, input); };
  CHECK(list_observed_names(forward, /*training=*/true) ==
        Names{"stem.2", "skip.body.2", "skip.body", "skip.shortcut", "skip", "top.2"});
  check_matches_reference(network, forward);
}

TEST_CASE("a fused block follows a change of its activation's limits") {
  Sequential network;
  network.add(Conv2d(3, 16, k3x3)).add(Hardtanh(-1, 1));
  Random random(4);
  randomize_module(network, random);
  const Tensor input = make_random_tensor({1, 5, 6, 3}, random);
  CHECK(std::ranges::max(to_vector(network.forward({}, input))) == 1);
  dynamic_cast<Hardtanh&>(*network.list_modules().back()).limits.max_value = 0.5;
  CHECK(std::ranges::max(to_vector(network.forward({}, input))) == 0.5);
}

TEST_CASE("a fusable block rejects inputs that the unfused layers reject") {
  const Sequential block = make_block(3);
  for (const Shape& shape :
       {Shape{1, 1, 1, 3}, Shape{2, 4, 4, 5}, Shape{2, 3}, Shape{0, 4, 4, 3}}) {
    INFO(to_string(shape));
    CHECK_THROWS_AS(block.forward({.training = true}, Tensor::full(shape, 0)),
                    std::invalid_argument);
  }
}

TEST_CASE("Difference fuses the subtraction only if its branch is one op") {
  Sequential pooled = make_block(3);
  pooled.add(AvgPool2d(kernels::kFusedPool));
  Sequential unfusable = make_block(3);
  unfusable.add(AvgPool2d({2, 2, 0}));
  const auto check_branch = [](Sequential branch, const Names& inference, const Names& training) {
    Difference difference(std::move(branch), "a", "b");
    Random random(3);
    randomize_module(difference, random);
    const Tensor left = make_random_tensor({2, 5, 6, 3}, random);
    const Tensor right = make_random_tensor(left.shape(), random);
    const auto forward = [&](const Context& context) {
      return difference.forward(context, left, right);
    };
    CHECK(list_observed_names(forward, /*training=*/false) == inference);
    CHECK(list_observed_names(forward, /*training=*/true) == training);
    check_matches_reference(difference, forward);
    CHECK_THROWS_AS(difference.forward({}, left, Tensor::full({1, 5, 6, 3}, 0)),
                    std::invalid_argument);
  };
  check_branch(make_block(3), {}, {"a/2"});
  check_branch(std::move(pooled), {}, {"a/3", "b/3"});
  check_branch(std::move(unfusable), {"a/2", "a/3", "b/2", "b/3"}, {"a/2", "a/3", "b/2", "b/3"});
}

}  // namespace
}  // namespace patchcraft::tests
