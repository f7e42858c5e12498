// Training examples, their batches, and the loss.
#pragma once

#include <vector>

#include "patchcraft/models/architecture.h"

namespace patchcraft {

// Samples one view as the paper's benchmark does: ignores alpha, and enlarges an image that is
// smaller than a patch.
View sample_benchmark_view(Image image, const Architecture& network, Random random);

struct Example {
  View view;
  bool generated;
};

struct Batch {
  std::vector<Tensor> inputs;  // One u8 tensor [batch, size, size, 3] per input of the network.
  Tensor labels;               // [batch]: 1 for generated, 0 for real.

  Batch to(Device device) const;
};

Batch collate_examples(const Architecture& network, const std::vector<Example>& examples);

// The mean binary cross-entropy. `dtype` is that of the network's weights.
Tensor compute_loss(const Context& context, const Architecture& network, const Batch& batch,
                    DType dtype = DType::f32);

}  // namespace patchcraft
