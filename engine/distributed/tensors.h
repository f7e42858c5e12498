// Collective operations on tensors. Each sends all its values as one buffer.
#pragma once

#include "engine/tensor.h"

namespace patchcraft::distributed {

// Both functions update the f32 tensors in place, on any device, and skip other dtypes.
// `local_weight` must sum to 1 over the ranks. broadcast_tensors copies rank 0's values.
void all_reduce_weighted_mean(NamedTensors tensors, float local_weight);
void broadcast_tensors(NamedTensors tensors);

// Concatenates the ranks' CPU tensors along axis 0. The result is empty except on rank 0.
Tensor gather_concatenated(const Tensor& local_tensor);

}  // namespace patchcraft::distributed
