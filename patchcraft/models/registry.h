// The list of architectures, by name.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "patchcraft/models/architecture.h"

namespace patchcraft {

struct RegistryEntry {
  std::string name;  // The value of ModelConfig::architecture.
  std::unique_ptr<Architecture> (*make)(const ModelConfig& config);

  // For a weight file without metadata, import_weights() selects the configuration whose tensor
  // names and shapes match best.
  std::vector<ModelConfig> default_configs = {};
};

// A program may append an architecture of its own, before any other thread uses the library.
std::vector<RegistryEntry>& get_registry();

// Returns a network with zero weights. Throws std::invalid_argument if `config` is invalid.
std::unique_ptr<Architecture> make_architecture(const ModelConfig& config);

}  // namespace patchcraft
