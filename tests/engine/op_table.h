// The op table in op_table.cc drives the finite-difference, device-parity and determinism tests of
// all ops. A new op needs one row there.
#pragma once

#include <functional>
#include <vector>

#include "engine/gradient_check.h"
#include "engine/ops/ops.h"
#include "tests/support.h"

namespace patchcraft::tests {

using Tensors = std::vector<Tensor>;

// An op with sampled settings, and the shapes of its differentiable inputs.
struct OpInstance {
  std::vector<Shape> shapes;
  TensorFunction apply;
};

// Samples `count` instances of each row. The inputs have the same values in f32 and in f64.
void for_each_op_instance(int count,
                          const std::function<void(const OpInstance&, const Tensors& inputs_f32,
                                                   const Tensors& inputs_f64)>& body);

// Returns random values that depend only on `seed`, with the dtype and device of `prototype`.
Tensor make_constant(const Shape& shape, const Tensor& prototype, uint64_t seed = 0);

// Returns a weighted sum, so that each element of `output` has a different gradient.
Tensor reduce_to_loss(const Context& context, const Tensor& output);

// Returns the output, and then the gradient of each input.
Tensors run_forward_and_backward(const OpInstance& op, const Backend& backend, Tensors inputs);

double get_max_magnitude(const Tensor& tensor);

// Checks each pair of tensors with a relative tolerance suitable for f32.
void check_close(const Tensors& actual, const Tensors& expected);

}  // namespace patchcraft::tests
