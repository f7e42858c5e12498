#include "tests/engine/op_table.h"

#include "kernels/threads.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("every op's gradients equal finite differences in f64") {
  for_each_op_instance(6, [](const OpInstance& op, const Tensors&, const Tensors& inputs_f64) {
    CHECK_NOTHROW(check_gradients(op.apply, inputs_f64));
  });
}

TEST_CASE("every op matches f64 on the tuned kernels, without out-of-bounds accesses") {
  const GuardedMemory guarded;
  for_each_op_instance(
      30, [](const OpInstance& op, const Tensors& inputs_f32, const Tensors& inputs_f64) {
        const Tensors expected = run_forward_and_backward(op, {Kernels::reference}, inputs_f64);
        for_each_instruction_set([&] {
          check_close(run_forward_and_backward(op, {Kernels::tuned}, inputs_f32), expected);
        });
      });
}

TEST_CASE("every op's results are bitwise identical for any thread count") {
  for_each_op_instance(4, [](const OpInstance& op, const Tensors& inputs_f32, const Tensors&) {
    for (const Kernels kernels : {Kernels::tuned, Kernels::reference}) {
      kernels::set_thread_count(1);
      const Tensors expected = run_forward_and_backward(op, {kernels}, inputs_f32);
      kernels::set_thread_count(3);
      const Tensors actual = run_forward_and_backward(op, {kernels}, inputs_f32);
      for (size_t i = 0; i < expected.size(); ++i) CHECK(is_bitwise_equal(actual[i], expected[i]));
    }
  });
  kernels::set_thread_count(kernels::count_available_cores());
}

}  // namespace
}  // namespace patchcraft::tests
