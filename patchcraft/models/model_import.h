// Finds a network's weights in a file that another program may have written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/weights/weight_index.h"
#include "patchcraft/models/config.h"

namespace patchcraft {

struct ImportedWeights {
  ModelConfig config;
  NamedTensors tensors = {};            // Keyed as in the network's state dict.
  std::vector<std::string> notes = {};  // Messages about ignored tensors.
};

// Loads only the network's tensors. Without `stored_config`, selects the registry's default
// configuration that matches the most tensors. Throws std::runtime_error if the file has no such
// network, or one with additional layers.
ImportedWeights import_weights(const WeightIndex& index,
                               const std::optional<ModelConfig>& stored_config);

}  // namespace patchcraft
