// The hyperparameters that a model file stores with the weights.
#pragma once

#include <cstdint>
#include <string>

namespace patchcraft {

// The defaults are those of the paper. make_architecture() in registry.h validates the values.
struct ModelConfig {
  int64_t patch_size = 32;             // Width and height in pixels.
  int64_t mosaic_size = 256;           // In pixels; a multiple of patch_size.
  std::string ablation = "none";       // A variant; see paper/ablations.h.
  std::string architecture = "paper";  // A name in the registry.

  bool operator==(const ModelConfig&) const = default;

  int64_t count_patches_per_row() const { return mosaic_size / patch_size; }
  int64_t count_patches_per_mosaic() const {
    return count_patches_per_row() * count_patches_per_row();
  }
};

}  // namespace patchcraft
