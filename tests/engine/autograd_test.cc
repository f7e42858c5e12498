#include "engine/autograd.h"

#include "engine/gradient_check.h"
#include "engine/memory_pool.h"
#include "engine/ops/ops.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

using Values = std::vector<double>;

TEST_CASE("the tape rejects an untracked loss, and differentiates a very long chain") {
  Tape tape;
  const Context context{.tape = &tape};
  const Tensor x = Tensor::full({1}, 1);
  const Tensor unused = Tensor::full({2}, 1);
  CHECK(get_error_message([&] { tape.backward(ops::add(context, x, x)); }) ==
        Containing{"watched"});
  tape.watch(x);
  tape.watch(unused);
  CHECK(get_error_message([&] { tape.backward(unused); }) == Containing{"one element, got [2]"});
  Tensor sum = x;
  for (int i = 0; i < 20'000; ++i) sum = ops::add(context, sum, x);
  tape.backward(sum);
  CHECK(to_vector(tape.gradient(x)) == Values{20'001});
  CHECK(to_vector(tape.gradient(unused)) == Values{0, 0});
  CHECK(get_error_message([&] { tape.backward(sum); }) == Containing{"already run"});
}

TEST_CASE("an intermediate tensor has a gradient only if it is watched") {
  Tape tape;
  const Context context{.tape = &tape};
  const Tensor x = Tensor::from<float>({2}, {1, 2});
  tape.watch(x);
  const Tensor square = ops::mul(context, x, x);
  tape.watch(square);
  const Tensor cube = ops::mul(context, square, x);
  tape.backward(ops::sum(context, ops::add(context, cube, square)));
  CHECK(to_vector(tape.gradient(square)) == Values{2, 3});
  CHECK(to_vector(tape.gradient(x)) == Values{5, 16});
  CHECK(get_error_message([&] { tape.gradient(cube); }) == Containing{"not watched"});
}

TEST_CASE("backward frees the tensors that ops saved") {
  Tape tape;
  const Context context{.tape = &tape};
  const Tensor x = Tensor::full({1000}, 1);
  tape.watch(x);
  const auto count_live_tensors = [] {
    return MemoryPool::get_instance().get_usage().used_bytes / 4000;
  };
  const size_t initial_count = count_live_tensors();
  Tensor y = x;
  for (int i = 0; i < 10; ++i) y = ops::sigmoid(context, y);
  y = ops::sum(context, y);
  CHECK(count_live_tensors() >= initial_count + 10);
  tape.backward(y);
  CHECK(count_live_tensors() <= initial_count + 2);
}

TEST_CASE("a faulty backward function is reported") {
  const auto check_backward = [](const Tape::BackwardFunction& backward) {
    const auto add_copy = [&](const Context& context, const std::vector<Tensor>& inputs) {
      Tensor output = ops::add({}, inputs[0], inputs[1]);
      record_backward(context, output, inputs, backward);
      return output;
    };
    return get_error_message(
        [&] { check_gradients(add_copy, {Tensor::full({3}, 1), Tensor::full({3}, 2)}); });
  };
  CHECK(check_backward([](const Tensor& g) { return std::vector{g, g}; }) == "no error");
  CHECK(check_backward([](const Tensor& g) {
          return std::vector{g, ops::mul({}, g, Tensor::from<double>({3}, {1, 1.01, 1}))};
        }) == Containing{"derivative for input 1"});
  CHECK(check_backward([](const Tensor& g) { return std::vector{g}; }) ==
        Containing{"no gradient"});
  CHECK(check_backward([](const Tensor& g) { return std::vector{g, g.reshaped({1, 3})}; }) ==
        Containing{"expected a gradient of f64 [3], got f64 [1, 3]"});
  CHECK(check_backward([](const Tensor& g) { return std::vector{g, g.to(DType::f32)}; }) ==
        Containing{"got f32 [3]"});

  const Tensor x = Tensor::full({1}, 1);
  CHECK(get_error_message([&] { Tape().record(x, {x}, nullptr); }) ==
        Containing{"shares the storage of input 0"});
}

}  // namespace
}  // namespace patchcraft::tests
