// SGD and Adam against PyTorch, and the Optimizer interface. muon_test.cc has Muon's arithmetic.
#include <cmath>
#include <memory>

#include "engine/optimizers/adam.h"
#include "engine/optimizers/muon.h"
#include "engine/optimizers/sgd.h"
#include "engine/weights/weight_file.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

std::vector<std::shared_ptr<Optimizer>> make_optimizers() {
  return {std::make_shared<Sgd>(SgdSettings{.momentum = 0.9, .weight_decay = 0.1}),
          std::make_shared<Adam>(AdamSettings{.weight_decay = 0.1}),
          std::make_shared<Muon>(MuonSettings{.weight_decay = 0.1})};
}

// tools/reference/export_ops.py writes the file.
TEST_CASE("Sgd and Adam equal torch.optim.SGD and AdamW after every step") {
  const NamedTensors reference =
      read_weight_file("tests/fixtures/op_reference.safetensors").tensors;
  const auto check_steps = [&](const std::string& name, auto optimizer) {
    const Tensor weight = reference.at(name + "/weight0");
    for (const char step : {'1', '2', '3', '4'}) {
      INFO(name, ", step ", step);
      optimizer.step({{"w", weight}}, {{"w", reference.at(name + "/gradient" + step)}});
      CHECK(compute_relative_error(weight, reference.at(name + "/weight" + step)) < 1e-13);
    }
  };
  check_steps("sgd", Sgd({.learning_rate = 0.1}));
  check_steps("sgd_momentum", Sgd({.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.05}));
  check_steps("adamw",
              Adam({.learning_rate = 0.1, .beta1 = 0.8, .beta2 = 0.99, .weight_decay = 0.05}));
}

TEST_CASE("Adam's first step has the size of the learning rate, with decoupled weight decay") {
  const Tensor weight = Tensor::from<double>({3}, {1, 1, 1});
  Adam adam{{.learning_rate = 0.1, .weight_decay = 0.5}};
  adam.step({{"w", weight}}, {{"w", Tensor::from<double>({3}, {100, -0.5, 0})}});
  CHECK(compute_relative_error(weight, Tensor::from<double>({3}, {0.85, 1.05, 0.95})) < 1e-8);
}

TEST_CASE("optimizers skip parameters without a gradient, and apply set_learning_rate") {
  for (const auto& optimizer : make_optimizers()) {
    const Tensor ones = Tensor::full({2, 3}, 1);
    const NamedTensors parameters = {{"frozen", Tensor::full({2, 3}, 1)},
                                     {"w", Tensor::full({2, 3}, 1)}};
    optimizer->set_learning_rate(0);
    optimizer->step(parameters, {{"w", ones}});
    CHECK(is_bitwise_equal(parameters.at("w"), ones));
    optimizer->set_learning_rate(0.1);
    optimizer->step(parameters, {{"w", ones}});
    CHECK_FALSE(is_bitwise_equal(parameters.at("w"), ones));
    CHECK(is_bitwise_equal(parameters.at("frozen"), ones));
    for (const auto& [key, slot] : optimizer->state_dict().tensors) CHECK(key.ends_with("/w"));
  }
}

TEST_CASE("an optimizer that loads a state_dict continues bitwise identically") {
  const auto originals = make_optimizers();
  const auto copies = make_optimizers();
  Random random(0);
  for (size_t i = 0; i < originals.size(); ++i) {
    const NamedTensors parameters = {{"w", make_random_tensor({3, 4}, random)}};
    for (int step = 0; step < 3; ++step)
      originals[i]->step(parameters, {{"w", make_random_tensor({3, 4}, random)}});
    const NamedTensors copied_parameters = {{"w", parameters.at("w").to(DType::f32)}};
    copies[i]->load_state_dict(originals[i]->state_dict(), copied_parameters);

    const NamedTensors gradients = {{"w", make_random_tensor({3, 4}, random)}};
    originals[i]->step(parameters, gradients);
    copies[i]->step(copied_parameters, gradients);
    CHECK(is_bitwise_equal(copied_parameters.at("w"), parameters.at("w")));
    CHECK(copies[i]->state_dict().step_count == 4);
  }
}

TEST_CASE("Adam's bias correction starts when a parameter is unfrozen, also after loading") {
  const Tensor one = Tensor::full({}, 1, DType::f64);
  const NamedTensors parameters = {{"late", one.to(DType::f64)}, {"w", one.to(DType::f64)}};
  const NamedTensors gradients = {{"late", one}, {"w", one}};
  Adam adam({.learning_rate = 0.1});
  for (int step = 0; step < 100; ++step) adam.step(parameters, {{"w", one}});
  adam.step(parameters, gradients);
  // With a constant gradient, each step has the size of the learning rate.
  CHECK(to_vector(parameters.at("late"))[0] == doctest::Approx(0.9));

  OptimizerState state = adam.state_dict();
  CHECK(state.tensors.size() == 5);
  CHECK(to_vector(state.tensors.at("step_count/late"))[0] == 1);
  Adam resumed({.learning_rate = 0.1});
  resumed.load_state_dict(state, parameters);
  resumed.step(parameters, gradients);
  CHECK(to_vector(parameters.at("late"))[0] == doctest::Approx(0.8));

  state.tensors["step_count/late"] = Tensor::full({}, 102, DType::i64);
  CHECK(get_error_message([&] { resumed.load_state_dict(state, parameters); }) ==
        Containing{"an i64 scalar in [1, 101]"});
}

TEST_CASE("an optimizer loads its own state_dict after parameters were frozen or unfrozen") {
  for (const auto& optimizer : make_optimizers()) {
    const NamedTensors before = {{"v", Tensor::full({2, 3}, 1)}};
    const NamedTensors after = {{"w", Tensor::full({2, 3}, 1)}};
    optimizer->step(before, {{"v", Tensor::full({2, 3}, 1)}});
    const OptimizerState state = optimizer->state_dict();
    optimizer->load_state_dict(state, after);
    REQUIRE(optimizer->state_dict().tensors.size() == state.tensors.size());
    for (const auto& [key, slot] : optimizer->state_dict().tensors)
      CHECK(is_bitwise_equal(slot, state.tensors.at(key)));
  }
}

TEST_CASE("an invalid state or gradient is rejected by name, and changes nothing") {
  const Tensor ones = Tensor::full({2}, 1);
  const NamedTensors parameters = {{"v", Tensor::full({2}, 1)}, {"w", Tensor::full({2}, 1)}};
  Adam adam;
  const auto load = [&](int64_t step_count, const NamedTensors& slots) {
    return get_error_message([&] { adam.load_state_dict({step_count, slots}, {{"w", ones}}); });
  };
  CHECK(load(-1, {}) == Containing{"step_count is -1"});
  CHECK(load(0, {{"first/w", ones}}) == Containing{"unexpected key \"first/w\""});
  CHECK(load(1, {{"first/w", ones}}) == Containing{"second/w is missing"});
  CHECK(load(1, {{"first/w", Tensor::full({3}, 1)}}) == Containing{"f32 [3], expected f32 [2]"});
  CHECK(load(1, {{"first/w", ones.to(DType::f64)}}) == Containing{"f64 [2], expected f32 [2]"});
  CHECK(load(1, {{"first/w", Tensor::full({2}, NAN)}}) == Containing{"first/w is not finite"});
  CHECK(adam.state_dict().tensors.empty());

  CHECK(get_error_message([&] {
          adam.step(parameters, {{"v", ones}, {"w", Tensor::full({3}, 1)}});
        }) == "adam: expected the gradient of w to be f32 [2], got f32 [3]");
  const NamedTensors tied = {{"v", parameters.at("v")}, {"w", parameters.at("v")}};
  CHECK(get_error_message([&] { adam.step(tied, {{"v", ones}, {"w", ones}}); }) ==
        Containing{"v and w share their storage"});
  CHECK(is_bitwise_equal(parameters.at("v"), ones));
  CHECK(adam.state_dict().step_count == 0);
}

TEST_CASE("a missing kernel is reported with its name, device and dtype") {
  const NamedTensors matrix = {{"w", Tensor::full({2, 2}, 1, DType::f64)}};
  CHECK(get_error_message([&] { Muon().step(matrix, matrix); }) ==
        "kernel muon is not implemented on cpu for f64");
}

}  // namespace
}  // namespace patchcraft::tests
