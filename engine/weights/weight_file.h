// Files of named tensors: reads and writes safetensors, and reads PyTorch checkpoints.
// A weight file is data: nothing in it is executed, and every size, offset and stride is checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "engine/tensor.h"

namespace patchcraft {

// The size limit of a file.
inline constexpr size_t kMaxWeightBytes = size_t{1} << 30;

// The size limit of the tensors that are loaded from a PyTorch checkpoint, and of their storages.
inline constexpr size_t kMaxCheckpointBytes = size_t{128} << 20;

// The size limit of the part that describes the tensors: the JSON header, or the pickle.
inline constexpr size_t kMaxWeightHeaderBytes = size_t{4} << 20;

struct WeightFile {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

// Loads every tensor of a file in either format; weight_index.h can load a subset. Throws
// std::runtime_error with the path and the cause.
WeightFile read_weight_file(const std::string& path);

WeightFile parse_safetensors(std::span<const uint8_t> bytes);
std::string serialize_safetensors(const WeightFile& file);

}  // namespace patchcraft
