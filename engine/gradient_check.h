// Tests backward functions against finite differences.
#pragma once

#include <functional>
#include <vector>

#include "engine/tensor.h"

namespace patchcraft {

using TensorFunction = std::function<Tensor(const Context&, const std::vector<Tensor>& inputs)>;

// Compares the gradients that the tape computes for `function` with central differences, in f64 on
// the CPU's reference kernels. `function` must be deterministic, and its output may have any shape.
// Throws std::runtime_error, naming the first input whose two derivatives differ by more than
// tolerance * (1 + their magnitude).
void check_gradients(const TensorFunction& function, std::vector<Tensor> inputs,
                     double tolerance = 1e-5);

}  // namespace patchcraft
