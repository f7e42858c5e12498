#include "engine/optimizers/muon.h"

#include <cmath>
#include <format>

#include "engine/ops/ops.h"
#include "engine/weights/weight_file.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

// The effect of five iterations on one singular value.
double apply_newton_schulz(double value) {
  for (int iteration = 0; iteration < 5; ++iteration)
    value = 3.4445 * value - 4.775 * std::pow(value, 3) + 2.0315 * std::pow(value, 5);
  return value;
}

// Row r is singular_values[r] times the DCT basis vector r + 1. These vectors are orthonormal.
Tensor make_matrix_with_singular_values(const std::vector<double>& singular_values) {
  std::vector<double> values;
  for (size_t row = 0; row < singular_values.size(); ++row) {
    const double frequency = std::numbers::pi * static_cast<double>(row + 1) / 18;
    for (int x = 0; x < 18; ++x)
      values.push_back(singular_values[row] * std::cos(frequency * (x + 0.5)) / 3);
  }
  return Tensor::from({std::ssize(singular_values), 2, 3, 3}, values).to(DType::f32);
}

TEST_CASE("Muon applies the Newton-Schulz iteration to each singular value of its momentum") {
  Random random(4);
  Muon muon{{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.5}};
  std::vector<double> weights = {1, -2, 3, 0};
  std::vector<double> momenta(4);
  const Tensor parameter = make_matrix_with_singular_values(weights);
  for (int step = 0; step < 5; ++step) {
    std::vector<double> gradient(4);
    std::vector<double> x(4);
    double sum_of_squares = 0;
    for (int i = 0; i < 4; ++i) {
      gradient[i] = random.sample_normal() * std::pow(0.2, i);
      momenta[i] = 0.9 * momenta[i] + gradient[i];
      x[i] = gradient[i] + 0.9 * momenta[i];
      sum_of_squares += x[i] * x[i];
    }
    for (int i = 0; i < 4; ++i)
      weights[i] = 0.95 * weights[i] -
                   0.02 * std::sqrt(18) * apply_newton_schulz(x[i] / std::sqrt(sum_of_squares));
    muon.step({{"w", parameter}}, {{"w", make_matrix_with_singular_values(gradient)}});
    CHECK(compute_relative_error(parameter, make_matrix_with_singular_values(weights)) < 1e-4);
  }
}

// tools/reference/export_muon.py writes the file. PyTorch orthogonalizes in bf16, which limits the
// comparison with its unchanged optimizer. The second trajectory is the same optimizer with f64 in
// that place.
TEST_CASE("Muon equals torch.optim.Muon after every step") {
  const NamedTensors exported = read_weight_file("tests/fixtures/muon_steps.safetensors").tensors;
  for (const std::string name : {"wide", "square", "tall"}) {
    const Tensor initial = exported.at(name + "/initial");
    const Tensor parameter = initial.to(DType::f32);
    const auto compute_change = [&](const Tensor& weight) {
      return ops::subtract({}, weight.to(DType::f32), initial);
    };
    Muon muon{{.learning_rate = 0.02, .momentum = 0.95, .weight_decay = 0.1}};
    for (int step = 1; step <= 5; ++step) {
      const std::string prefix = std::format("{}/{}/", name, step);
      INFO(prefix);
      muon.step({{name, parameter}}, {{name, exported.at(prefix + "gradient")}});
      const Tensor change = compute_change(parameter);
      CHECK(compute_relative_error(change, compute_change(exported.at(prefix + "weight_f64"))) <
            1e-3);
      CHECK(compute_relative_error(change, compute_change(exported.at(prefix + "weight_bf16"))) <
            0.1);
    }
  }
}

TEST_CASE("Muon's update is bounded for a gradient of rank one or zero, and it rejects a vector") {
  Random random(2);
  for (const double stddev : {0.0, 1e-20, 1.0, 1e10}) {
    const Tensor gradient =
        ops::linear({}, make_random_tensor({64, 1}, random, stddev),
                    make_random_tensor({576, 1}, random), Tensor::full({576}, 0));
    const Tensor parameter = Tensor::full({64, 576}, 0);
    Muon{{.learning_rate = 1}}.step({{"w", parameter}}, {{"w", gradient}});
    double sum_of_squares = 0;
    for (const double value : to_vector(parameter)) sum_of_squares += value * value;
    CHECK(std::sqrt(sum_of_squares) < 1.25 * 0.2 * 24);
  }
  const NamedTensors bias = {{"b", Tensor::full({3}, 0)}};
  CHECK(get_error_message([&] { Muon{}.step(bias, bias); }) ==
        Containing{"expected b to have 2 or more axes"});
}

}  // namespace
}  // namespace patchcraft::tests
