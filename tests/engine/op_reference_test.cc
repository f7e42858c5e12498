// The ops against PyTorch's results, which tools/reference/export_ops.py writes.
#include <map>

#include "engine/autograd.h"
#include "engine/ops/ops.h"
#include "engine/weights/weight_file.h"
#include "tests/engine/op_table.h"

namespace patchcraft::tests {
namespace {

constexpr const char* kReferencePath = "tests/fixtures/op_reference.safetensors";

Tensor apply_residual_blocks(const Context& context, const Tensors& inputs) {
  Tensor x = inputs[0];
  for (int block = 0; block < 2; ++block) {
    const Tensor branch = ops::conv2d(context, x, inputs[1], {}, ConvGeometry::same(3));
    x = ops::add(context, x, ops::clamp(context, branch, Clamp::relu()));
  }
  return x;
}

// Returns the output, and then the gradient of each input, for the exported case `name`.
Tensors replay_case(const NamedTensors& reference, const std::string& name,
                    const TensorFunction& function, DType dtype) {
  Tape tape;
  Tensors inputs;
  for (int i = 0; reference.contains(name + "/input" + std::to_string(i)); ++i)
    tape.watch(inputs.emplace_back(reference.at(name + "/input" + std::to_string(i)).to(dtype)));
  const Context context{.training = true, .tape = &tape};
  Tensors results = {function(context, inputs)};
  const Tensor grad_output = reference.at(name + "/grad_output").to(dtype);
  tape.backward(ops::sum(context, ops::mul(context, results[0], grad_output)));
  for (const Tensor& input : inputs) results.push_back(tape.gradient(input));
  return results;
}

TEST_CASE("op outputs and gradients equal PyTorch's, in f64 and f32") {
  using C = const Context&;
  using X = const Tensors&;
  const auto max_pool = [](C c, X x) { return ops::max_pool2d(c, x[0], {3, 2, 1}); };
  const Tensor labels = Tensor::from<int64_t>({3}, {3, 0, 1});
  const std::map<std::string, TensorFunction> cases = {
      {"add", [](C c, X x) { return ops::add(c, x[0], x[1]); }},
      {"mul", [](C c, X x) { return ops::mul(c, x[0], x[1]); }},
      {"negate", [](C c, X x) { return ops::negate(c, x[0]); }},
      {"sigmoid", [](C c, X x) { return ops::sigmoid(c, x[0]); }},
      {"sum", [](C c, X x) { return ops::sum(c, x[0]); }},
      {"mean", [](C c, X x) { return ops::mean(c, x[0]); }},
      {"sum_axis", [](C c, X x) { return ops::sum(c, x[0], 1); }},
      {"mean_axis", [](C c, X x) { return ops::mean(c, x[0], -1); }},
      {"matmul", [](C c, X x) { return ops::matmul(c, x[0], x[1]); }},
      {"transpose", [](C c, X x) { return ops::transpose(c, x[0]); }},
      {"concat", [](C c, X x) { return ops::concat(c, x, 1); }},
      {"flatten", [](C c, X x) { return ops::flatten(c, x[0]); }},
      {"cross_entropy", [&](C c, X x) { return ops::cross_entropy(c, x[0], labels); }},
      {"max_pool2d", max_pool},
      {"max_pool2d_ties", max_pool},
      {"conv2d_without_bias", [](C c, X x) { return ops::conv2d(c, x[0], x[1], {}, {3, 2, 1}); }},
      {"residual", apply_residual_blocks}};

  const NamedTensors reference = read_weight_file(kReferencePath).tensors;
  for (const auto& [name, function] : cases) {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-13), {DType::f32, 1e-5}}) {
      const Tensors results = replay_case(reference, name, function, dtype);
      for (size_t i = 0; i < results.size(); ++i) {
        const std::string key = name + (i == 0 ? "/output" : "/grad_input" + std::to_string(i - 1));
        INFO(key, " in ", std::string(get_dtype_name(dtype)));
        CHECK(compute_relative_error(results[i], reference.at(key)) < tolerance);
      }
    }
  }
}

// The two random generators differ, so their masks do too.
TEST_CASE("dropout equals PyTorch's wherever the two masks agree") {
  const NamedTensors reference = read_weight_file(kReferencePath).tensors;
  const Tensors results = replay_case(
      reference, "dropout",
      [](const Context& context, const Tensors& x) { return ops::dropout(context, x[0], 0.25, 1); },
      DType::f64);
  const std::vector<double> output = to_vector(results[0]);
  const std::vector<double> gradient = to_vector(results[1]);
  const std::vector<double> expected_output = to_vector(reference.at("dropout/output"));
  const std::vector<double> expected_gradient = to_vector(reference.at("dropout/grad_input0"));
  int compared_count = 0;
  for (size_t i = 0; i < output.size(); ++i) {
    if ((output[i] == 0) != (expected_output[i] == 0)) continue;
    ++compared_count;
    CHECK(output[i] == doctest::Approx(expected_output[i]).epsilon(1e-13));
    CHECK(gradient[i] == doctest::Approx(expected_gradient[i]).epsilon(1e-13));
  }
  CHECK(compared_count >= 15);
}

}  // namespace
}  // namespace patchcraft::tests
