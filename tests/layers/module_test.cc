// Modules as a user of the engine defines them.
#include "layers/module.h"

#include <limits>
#include <sstream>
#include <type_traits>

#include "base/text.h"
#include "engine/optimizers/adam.h"
#include "engine/weights/weight_file.h"
#include "layers/gradients.h"
#include "layers/layers.h"
#include "layers/sequential.h"
#include "layers/summary.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using Names = std::vector<std::string>;

struct Perceptron : Layer {
  Linear& hidden = register_module("hidden", Linear(2, 8));
  ReLU& relu = register_module("relu", ReLU());
  Linear& head = register_module("head", Linear(8, 1));

  Tensor forward(const Context& context, Tensor input) const override {
    return head(context, relu(context, hidden(context, input)));
  }
};

// Its children have the names under which checkpoints often wrap a state dict.
struct Wrapper : Layer {
  Tensor* offset = register_parameter("offset", Tensor::full({4, 1}, 0));
  Perceptron& model = register_module("model", Perceptron());
  BatchNorm2d& norm = register_module("module", BatchNorm2d(1));

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::add(context, model(context, input), *offset);
  }
};

// Makes the register functions public.
struct OpenModule : Module {
  using Module::register_buffer;
  using Module::register_module;
  using Module::register_parameter;
};

template <typename Network>
Network make_random_network(uint64_t seed) {
  Random random(seed);
  Network network;
  randomize_module(network, random);
  return network;
}

// Fits the XOR function, and returns the last loss.
double train_xor(const Layer& network, int step_count) {
  const Tensor inputs = Tensor::from<float>({4, 2}, {-1, -1, -1, 1, 1, -1, 1, 1});
  const Tensor labels = Tensor::from<float>({4}, {0, 1, 1, 0});
  Adam adam({.learning_rate = 0.1});
  LossAndGradients result;
  for (int step = 0; step < step_count; ++step) {
    result = compute_loss_and_gradients(network, {}, [&](const Context& context) {
      const Tensor logits = network(context, inputs).reshaped({4});
      return ops::binary_cross_entropy_with_logits(context, logits, labels);
    });
    adam.step(network.parameters(), result.gradients);
  }
  return to_vector(result.loss).front();
}

Names list_changed_keys(const Module& module, const Module& original) {
  Names keys;
  for (const auto& [key, tensor] : module.state_dict()) {
    if (!is_bitwise_equal(tensor, original.state_dict().at(key))) keys.push_back(key);
  }
  return keys;
}

TEST_CASE("a module without a hand-written state list is trained") {
  const auto network = make_random_network<Perceptron>(0);
  CHECK(network.count_parameters() == 33);
  CHECK(train_xor(network, 100) < 0.05);
  CHECK(list_changed_keys(network, make_random_network<Perceptron>(0)) ==
        Names{"head.bias", "head.weight", "hidden.bias", "hidden.weight"});
}

TEST_CASE("training throws if a layer was not registered") {
  struct Incomplete : Perceptron {
    Linear unregistered{1, 1};

    Tensor forward(const Context& context, Tensor input) const override {
      return unregistered(context, Perceptron::forward(context, input));
    }
  };
  Incomplete network;
  CHECK(get_error_message([&] { train_xor(network, 1); }) == Containing{"register_module()"});
  network.unregistered.set_frozen(true);
  CHECK(get_error_message([&] { train_xor(network, 1); }) == "no error");
}

static_assert(!std::is_move_assignable_v<Linear> && !std::is_move_assignable_v<Sequential>);

TEST_CASE("using a moved-from module throws") {
  Sequential source;
  Sequential destination = std::move(source);
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  CHECK_THROWS_AS(source.add(ReLU()), std::logic_error);
  CHECK_THROWS_AS(source({}, Tensor::full({1}, 0)), std::logic_error);
  CHECK_THROWS_AS(destination.add(std::move(source)), std::logic_error);
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
}

TEST_CASE("handles stay valid when a module is initialized, loaded or copied into") {
  Wrapper network;
  const NamedTensors handles = network.state_dict();
  const auto check_handles = [&](const Module& expected) {
    for (const auto& [key, tensor] : network.state_dict()) {
      CHECK(handles.at(key).version() == tensor.version());
      CHECK(is_bitwise_equal(handles.at(key), expected.state_dict().at(key)));
    }
  };
  Random random(0);
  randomize_module(network, random);
  check_handles(make_random_network<Wrapper>(0));
  const auto source = make_random_network<Wrapper>(1);
  network.load_state_dict(source.state_dict());
  check_handles(source);
  network.copy_state_from(make_random_network<Wrapper>(2));
  network.convert_to(DType::f32);
  check_handles(make_random_network<Wrapper>(2));
  CHECK(list_changed_keys(source, make_random_network<Wrapper>(1)).empty());
}

TEST_CASE("a duplicate name is rejected, and the module stays unchanged") {
  OpenModule module;
  module.register_module("a", Linear(1, 1));
  Sequential& unnamed = module.register_module("", Sequential());
  const auto get_error = [](const std::function<void()>& body) { return get_error_message(body); };
  CHECK(get_error([&] { module.register_module("a", ReLU()); }) ==
        R"(the name "a" is registered twice)");
  CHECK(get_error([&] { module.register_parameter("a", Tensor::full({}, 0)); }) ==
        Containing{"twice"});
  CHECK(get_error([&] { module.register_buffer("a.bias", Tensor::full({}, 0)); }) ==
        Containing{"twice"});
  CHECK(get_error([&] { unnamed.add("a", ReLU()); }) == Containing{"twice"});
  CHECK(get_error([&] { unnamed.add("1", ReLU()).add(ReLU()); }) == Containing{R"("1")"});
  CHECK(get_error([&] { module.register_buffer("b", {}); }) ==
        Containing{"needs a name and values"});
  CHECK(module.state_dict().size() == 2);
  CHECK(unnamed.get_layers().size() == 1);
}

TEST_CASE("a child named model is saved and reloaded") {
  const auto original = make_random_network<Wrapper>(1);
  const TemporaryDirectory directory;
  const std::string path =
      directory.write("weights", serialize_safetensors({original.state_dict(), {}}));
  Wrapper reloaded;
  reloaded.load_state_dict(read_weight_file(path).tensors);
  CHECK(reloaded.state_dict().contains("model.hidden.weight"));
  CHECK(list_changed_keys(reloaded, original).empty());
  CHECK_FALSE(list_changed_keys(Wrapper(), original).empty());
}

TEST_CASE("names and registered tensors follow a module that is moved, nested and converted") {
  Sequential network;
  network.add("outer", make_random_network<Wrapper>(2));
  network.convert_to(DType::f64);
  Names observed_names;
  const Context context = {
      .observer = [&](const std::string& name, const Tensor&) { observed_names.push_back(name); }};
  CHECK(network(context, Tensor::full({4, 2}, 1, DType::f64)).dtype() == DType::f64);
  CHECK(observed_names == Names{"outer.model.hidden", "outer.model.relu", "outer.model.head",
                                "outer.model", "outer"});
  CHECK(network.state_dict().at("outer.module.num_batches_tracked").dtype() == DType::i64);
  CHECK(network.get_layers().front()->state_dict().contains("model.head.bias"));
}

TEST_CASE("frozen parameters are saved but not trained") {
  auto network = make_random_network<Perceptron>(3);
  network.set_frozen(true, "hidden");
  network.set_frozen(true, "head.bias");
  train_xor(network, 2);
  CHECK(list_changed_keys(network, make_random_network<Perceptron>(3)) == Names{"head.weight"});
  CHECK(network.state_dict().size() == 4);
  CHECK(network.count_parameters() == 33);

  network.set_frozen(false);
  CHECK(network.parameters().size() == 4);
  CHECK(get_error_message([&] { network.set_frozen(true, "hid"); }) == Containing{"no parameter"});
}

TEST_CASE("a strict load succeeds completely or changes nothing") {
  auto network = make_random_network<Wrapper>(4);
  const auto source = make_random_network<Wrapper>(5);
  const auto get_load_error = [&](const std::string& key, const Tensor& replacement) {
    NamedTensors tensors = source.state_dict();
    tensors.erase(key);
    if (replacement.defined()) tensors[key] = replacement;
    return get_error_message([&] { network.load_state_dict(tensors); });
  };
  const std::string key = "model.hidden.bias";
  CHECK(get_load_error(key, {}) == key + " is missing");
  CHECK(get_load_error(key, Tensor::full({3}, 0)) == key + " has shape [3], expected [8]");
  CHECK(get_load_error(key, Tensor::full({8}, 0, DType::i64)) == Containing{"integers"});
  CHECK(get_load_error(key, Tensor::full({8}, std::numeric_limits<double>::quiet_NaN())) ==
        Containing{"NaN"});
  CHECK(get_load_error("extra", Tensor::full({1}, 0)) == Containing{"belongs to no layer"});
  CHECK(list_changed_keys(network, make_random_network<Wrapper>(4)).empty());

  CHECK(get_load_error("module.num_batches_tracked", {}) == "no error");
  CHECK(list_changed_keys(network, source).empty());
}

TEST_CASE("a non-strict load lists the missing and the unexpected keys") {
  NamedTensors tensors = make_random_network<Perceptron>(6).state_dict();
  tensors["fc.weight"] = tensors.at("head.weight");
  tensors.erase("head.weight");
  tensors.erase("head.bias");
  Perceptron network;
  const LoadResult result = network.load_state_dict(tensors, LoadMode::non_strict);
  CHECK(result.missing_keys == Names{"head.bias", "head.weight"});
  CHECK(result.unexpected_keys == Names{"fc.weight"});
  CHECK(list_changed_keys(network, Perceptron()) == Names{"hidden.bias", "hidden.weight"});

  tensors["head.bias"] = Tensor::full({10}, 0);
  CHECK(get_error_message([&] { network.load_state_dict(tensors, LoadMode::non_strict); }) ==
        Containing{"has shape [10]"});
}

TEST_CASE("printing a module lists its layers with shapes, strides and parameter counts") {
  Sequential network;
  network.add("conv", Conv2d(3, 2, {3, 2, 1})).add("mlp", Perceptron());
  network.set_frozen(true, "mlp.head.bias");
  CHECK("\n" + format_module(network,
                             [&](const Context& context) {
                               network(context, Tensor::full({1, 8, 8, 3}, 0));
                             }) ==
        R"(
layer       type                                        output shape  parameter shapes   parameters
conv        Conv2d(kernel_size=3, stride=2, padding=1)  [1, 4, 4, 2]  [2, 3, 3, 3] [2]           56
mlp         Perceptron                                  [1, 4, 4, 1]                             33
mlp.hidden  Linear                                      [1, 4, 4, 8]  [8, 2] [8]                 24
mlp.relu    ReLU                                        [1, 4, 4, 8]                              0
mlp.head    Linear                                      [1, 4, 4, 1]  [1, 8] [1] frozen           9
total                                                                                            89
)");
  CHECK((std::ostringstream() << network).str() == Containing{"padding=1)  [2, 3, 3, 3] [2]"});
}

}  // namespace
}  // namespace patchcraft::tests
