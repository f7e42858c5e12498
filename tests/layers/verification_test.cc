// A user-defined network against its export from tools/reference/export_layers.py.
#include "layers/verification.h"

#include <algorithm>
#include <cmath>

#include "engine/autograd.h"
#include "layers/layers.h"
#include "layers/residual.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

constexpr ConvGeometry kHalve = {.kernel_size = 3, .stride = 2, .padding = 1};

template <typename... Layers>
Sequential make_sequential(Layers... layers) {
  Sequential sequential;
  (sequential.add(std::move(layers)), ...);
  return sequential;
}

template <typename Pool = MaxPool2d>
struct SmallResNet : Layer {
  Conv2d& stem = register_module("stem", Conv2d(3, 4, ConvGeometry::same(3)));
  ReLU& relu = register_module("relu", ReLU());
  Pool& pool = register_module("pool", Pool(kHalve));
  Residual& block1 = register_module(
      "block1", Residual(make_sequential(Conv2d(4, 4, ConvGeometry::same(3), /*has_bias=*/false),
                                         BatchNorm2d(4))));
  Residual& block2 = register_module(
      "block2", Residual(make_sequential(Conv2d(4, 6, kHalve), BatchNorm2d(6)),
                         make_sequential(Conv2d(4, 6, {1, 2, 0}, /*has_bias=*/false))));
  Sequential& head =
      register_module("head", make_sequential(Flatten(), Dropout(0.5), Linear(36, 5)));

  SmallResNet() { stem.set_frozen(true); }

  Tensor forward(const Context& context, Tensor input) const override {
    Tensor features = pool(context, relu(context, stem(context, input)));
    features = relu(context, block1(context, features));
    return head(context, relu(context, block2(context, features)));
  }
};

WeightFile read_reference() {
  return read_weight_file("tests/fixtures/layers_reference.safetensors");
}

std::string find_first_difference(Layer& network) {
  return verify_module(network, read_reference()).get_first_difference();
}

TEST_CASE("a residual network's outputs, gradients and Adam step agree with PyTorch") {
  SmallResNet network;
  const auto count_compared = [&](Kernels kernels, DType dtype) {
    const VerificationReport report =
        verify_module(network, read_reference(), {.backend = {kernels}, .dtype = dtype});
    INFO(report.format());
    CHECK(report.get_first_difference() == "");
    CHECK(report.checks.size() == 49);
    return std::ranges::count_if(report.checks,
                                 [](const TensorCheck& check) { return check.error.has_value(); });
  };
  CHECK(count_compared(Kernels::reference, DType::f64) == 49);
  CHECK(count_compared(Kernels::reference, DType::f32) == 46);
  CHECK(count_compared(Kernels::tuned, DType::f32) >= 44);
}

TEST_CASE("verification restores the weights and the Dropout layers") {
  SmallResNet network;
  const WeightFile reference = read_reference();
  verify_module(network, reference);
  for (const auto& [key, tensor] : network.state_dict())
    CHECK(is_bitwise_equal(tensor, reference.tensors.at("state/" + key)));
  CHECK(dynamic_cast<const Dropout&>(*network.head.get_layers()[1]).probability == 0.5);
}

TEST_CASE("a changed pool makes the reference test fail at that layer") {
  SmallResNet<AvgPool2d> other_type;
  CHECK(find_first_difference(other_type) == "pool");

  // The Linear layer then rejects its input, which must not hide the cause.
  SmallResNet other_stride;
  other_stride.pool.geometry.stride = 1;
  const VerificationReport report = verify_module(other_stride, read_reference());
  CHECK(report.get_first_difference() == "pool");
  CHECK(report.format() == Containing{"FAILED: the shape here is [2, 7, 10, 4]\nFAILED at pool\n"});
}

TEST_CASE("a wrong choice of frozen parameters is reported") {
  SmallResNet network;
  network.stem.set_frozen(false);
  CHECK(find_first_difference(network) == "change/stem.weight");
  network.set_frozen(true, "head");
  CHECK(find_first_difference(network) == "gradient/head.2.bias");
}

TEST_CASE("a wrong backward pass is reported at the first gradient that depends on it") {
  struct DetachedBlock : SmallResNet<> {
    Tensor forward(const Context& context, Tensor input) const override {
      Tensor features = pool(context, relu(context, stem(context, input)));
      features = relu(context, block1(context, features));
      const Tensor detached = features.to(features.dtype());  // The tape does not track a copy.
      return head(context, relu(context, block2(context, detached)));
    }
  };
  DetachedBlock network;
  CHECK(find_first_difference(network) == "gradient/block1.body.1.bias");
}

TEST_CASE("verification keeps the handles of the parameters valid") {
  SmallResNet network;
  const NamedTensors parameters = network.parameters();
  verify_module(network, read_reference());
  for (const auto& [key, tensor] : network.parameters())
    CHECK(tensor.version() == parameters.at(key).version());
}

TEST_CASE("a reference layer that is never called fails under its own name") {
  struct WithoutRelu : SmallResNet<> {
    Tensor forward(const Context& context, Tensor input) const override {
      return head(context, block2(context, block1(context, pool(context, stem(context, input)))));
    }
  };
  WithoutRelu without_relu;
  CHECK(find_first_difference(without_relu) == "relu");

  SmallResNet network;
  WeightFile reference = read_reference();
  reference.metadata["patchcraft.layers"] = "stem extra relu";
  for (const Kernels kernels : {Kernels::reference, Kernels::tuned}) {
    const auto verify_with_output = [&](const std::string& name) {
      reference.tensors["extra"] = reference.tensors.at(name);
      return verify_module(network, reference, {.backend = {kernels}}).get_first_difference();
    };
    CHECK(verify_with_output("relu") == "extra");
    CHECK(verify_with_output("stem") == "");  // An identity may be omitted.
  }
}

TEST_CASE("the inner layers of a child module are compared by their relative names") {
  struct Parent : Module {
    SmallResNet<>& child = register_module("child", SmallResNet());
  };
  const Parent parent;
  SmallResNet standalone;
  CHECK(verify_module(parent.child, read_reference()).format() ==
        verify_module(standalone, read_reference()).format());
}

TEST_CASE("a gradient whose expected value is zero must be finite and small") {
  // Adds `error` to the gradient of a bias before BatchNorm.
  const auto verify_with_error = [](double error) {
    SmallResNet network;
    const Tensor bias = network.parameters().at("block2.body.0.bias");
    const auto forward = [&](const Context& context, const std::vector<Tensor>& inputs) {
      const Tensor output = network(context, inputs.front());
      const Tensor copy = output.to(output.dtype());
      record_backward(context, copy, {output, bias}, [&](const Tensor& grad_output) {
        return std::vector{grad_output, Tensor::full(bias.shape(), error)};
      });
      return copy;
    };
    return verify_module(network, forward, read_reference()).get_first_difference();
  };
  CHECK(verify_with_error(0) == "");
  CHECK(verify_with_error(0.01) == "gradient/block2.body.0.bias");
  CHECK(verify_with_error(NAN) == "gradient/block2.body.0.bias");
}

TEST_CASE("a module without trainable parameters is verified in training mode") {
  WeightFile reference = read_reference();
  reference.metadata["patchcraft.training_outputs"] = "loss1 statistics/block1.body.1.running_mean";
  SmallResNet network;
  network.set_frozen(true);
  const VerificationReport report = verify_module(network, reference);
  CHECK(report.get_first_difference() == "");
  CHECK(report.checks.back().name == "statistics/block1.body.1.running_mean");
}

TEST_CASE("weights that do not fit the module are rejected") {
  Linear network(1, 1);
  CHECK(get_error_message([&] { find_first_difference(network); }) ==
        Containing{"belongs to no layer"});
}

}  // namespace
}  // namespace patchcraft::tests
