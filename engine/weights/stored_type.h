// The element types of weight files. Types without a DType are converted to f32 or i64.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "engine/tensor.h"

namespace patchcraft {

// The maximum number of axes of a stored tensor.
inline constexpr size_t kMaxStoredRank = 8;

struct StoredType {
  std::string_view safetensors_name;
  std::string_view torch_name;
  size_t element_size;

  // Builds a tensor from little-endian, densely packed elements.
  Tensor (*read)(const Shape& shape, std::span<const std::byte> bytes);
};

// `name` is a safetensors_name or a torch_name. For an unsupported type, find_stored_type returns
// null and get_stored_type throws.
const StoredType* find_stored_type(std::string_view name);
const StoredType& get_stored_type(std::string_view name);

const StoredType& get_stored_type(DType dtype);

}  // namespace patchcraft
