#include "engine/weights/stored_type.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <format>
#include <stdexcept>
#include <utility>

namespace patchcraft {
namespace {

static_assert(std::endian::native == std::endian::little);

template <DType kType>
Tensor read_native(const Shape& shape, std::span<const std::byte> bytes) {
  return Tensor::from_bytes(shape, kType, bytes);
}

template <typename Half>
Tensor read_half_as_f32(const Shape& shape, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / 2);
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, &bytes[2 * i], 2);
    values[i] = Eigen::numext::bit_cast<Half>(bits);
  }
  return Tensor::from(shape, values);
}

template <typename Integer>
Tensor read_integers(const Shape& shape, std::span<const std::byte> bytes) {
  std::vector<Integer> values(bytes.size() / sizeof(Integer));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
  return Tensor::from(shape, std::vector<int64_t>(values.begin(), values.end()));
}

// get_stored_type(DType) indexes the first four entries, which are in the order of DType.
constexpr std::array<StoredType, 10> kStoredTypes = {{
    {"U8", "torch.ByteStorage", 1, read_native<DType::u8>},
    {"I64", "torch.LongStorage", 8, read_native<DType::i64>},
    {"F32", "torch.FloatStorage", 4, read_native<DType::f32>},
    {"F64", "torch.DoubleStorage", 8, read_native<DType::f64>},
    {"F16", "torch.HalfStorage", 2, read_half_as_f32<Eigen::half>},
    {"BF16", "torch.BFloat16Storage", 2, read_half_as_f32<Eigen::bfloat16>},
    {"BOOL", "torch.BoolStorage", 1, read_native<DType::u8>},
    {"I8", "torch.CharStorage", 1, read_integers<int8_t>},
    {"I16", "torch.ShortStorage", 2, read_integers<int16_t>},
    {"I32", "torch.IntStorage", 4, read_integers<int32_t>},
}};

}  // namespace

const StoredType* find_stored_type(std::string_view name) {
  for (const StoredType& type : kStoredTypes) {
    if (name == type.safetensors_name || name == type.torch_name) return &type;
  }
  return nullptr;
}

const StoredType& get_stored_type(std::string_view name) {
  if (const StoredType* type = find_stored_type(name)) return *type;
  throw std::runtime_error(std::format("unsupported element type {:?}", name));
}

const StoredType& get_stored_type(DType dtype) {
  return kStoredTypes.at(std::to_underlying(dtype));
}

}  // namespace patchcraft
