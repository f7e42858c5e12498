// Test helpers for models.
#pragma once

#include "patchcraft/models/model.h"
#include "tests/image_support.h"

namespace patchcraft::tests {

// The weights of kRandomWeights, with the patch and mosaic size of `config`.
inline Model make_random_model(const ModelConfig& config) {
  Model model(config);
  model.network->load_state_dict(read_weight_file(kRandomWeights).tensors);
  return model;
}

}  // namespace patchcraft::tests
