#include "layers/sequential.h"

#include "layers/difference.h"
#include "layers/layers.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using Names = std::vector<std::string>;

Names list_observed_layers(const Sequential& network, Kernels kernels, const Tensor& input) {
  Names names;
  network.forward({kernels, [&](const std::string& name, const Tensor&) { names.push_back(name); }},
                  input);
  return names;
}

// Mixes fusable and unfusable layers.
Sequential make_small_network(Random& random) {
  Sequential stem;
  stem.add(FilterBank(make_random_tensor({2, 1, 3, 3}, random)))
      .add(Conv2d(4, 16, ConvGeometry::same(3)));
  Sequential network;
  network.add("stem", std::move(stem))
      .add("norm", BatchNorm2d(16))
      .add("relu", ReLU())
      .add("pool", AvgPool2d({3, 2, 1}))
      .add("wide", Conv2d(16, 32, ConvGeometry::same(5)))
      .add("other_pool", AvgPool2d({2, 2, 0}))
      .add("narrow", Conv2d(32, 5, ConvGeometry::same(3)))
      .add("clip", Hardtanh(-9, 9))
      .add("head", Linear(5, 2));
  randomize_module(network, random);
  return network;
}

double compute_tuned_error(const Sequential& network, const Tensor& input) {
  return compute_relative_error(network.forward({Kernels::tuned}, input),
                                network.forward({Kernels::reference}, input));
}

TEST_CASE("Sequential fuses supported blocks across nested containers and matches the reference") {
  Random random(0);
  const Sequential network = make_small_network(random);
  const Tensor input = make_random_tensor({2, 13, 18, 2}, random);
  CHECK(list_observed_layers(network, Kernels::tuned, input) ==
        Names{"pool", "wide", "other_pool", "narrow", "clip", "head"});
  CHECK(list_observed_layers(network, Kernels::reference, input).size() == 10);
  CHECK(compute_tuned_error(network, input) < 1e-4);

  const Tensor other = make_random_tensor(input.shape(), random);
  Random same_random(0);
  const Difference difference(make_small_network(same_random));
  CHECK(
      is_bitwise_equal(difference.forward({}, input, other),
                       ops::subtract({}, network.forward({}, input), network.forward({}, other))));
}

TEST_CASE("a fused block repacks its weights when any of its tensors changes") {
  Random random(1);
  Sequential network = make_small_network(random);
  const Tensor input = make_random_tensor({1, 9, 9, 2}, random);
  for (StateEntry& entry : network.list_state()) {
    if (entry.tensor.dtype() != DType::f32) continue;
    INFO(entry.name);
    const Tensor before = network.forward({}, input);
    for (float& value : entry.tensor.mutable_values<float>()) value *= 0.75F;
    CHECK_FALSE(is_bitwise_equal(network.forward({}, input), before));
    CHECK(compute_tuned_error(network, input) < 1e-4);
  }
  const Tensor expected = network.forward({}, input);
  network.convert_to(DType::f64);
  CHECK(compute_relative_error(network.forward({}, input.to(DType::f64)), expected) < 1e-4);
}

}  // namespace
}  // namespace patchcraft::tests
