// The tensors of a weight file, listed but not loaded. A checkpoint often holds more than one
// network's weights, and the unused tensors must not count toward the size limits or fail the type
// check.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "engine/weights/weight_file.h"

namespace patchcraft {

struct StoredTensor {
  Shape shape;
  std::function<Tensor()> load;  // Throws std::runtime_error. Valid while its WeightIndex lives.
};

struct WeightIndex {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
  std::shared_ptr<const void> file_owner;  // Null if the caller owns the file's bytes.

  WeightFile load_all() const;
};

// Detects the format from the content. Throws std::runtime_error with the path and the cause.
WeightIndex open_weight_file(const std::string& path);

// For the next two functions, `bytes` must outlive the index.
WeightIndex index_safetensors(std::span<const uint8_t> bytes);

// Indexes the zip archive that torch.save writes. A tensor's name is its path from the saved
// object, with "/" before a key or an index and "." before an attribute:
// "state_dict/net.fc.weight".
WeightIndex index_torch_checkpoint(std::span<const uint8_t> bytes);

}  // namespace patchcraft
