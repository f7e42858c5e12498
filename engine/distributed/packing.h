// Serializes values for another process of the same executable.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace patchcraft::distributed {

// Calls visit(address, size) on each contiguous byte range of `value`, in the same order for pack()
// and unpack(). It accepts trivially copyable types, strings, vectors, and any struct for which
// tie_fields(value) gives a std::tie of its fields.
template <typename T, typename Visit>
void visit_bytes(T& value, const Visit& visit) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    visit(reinterpret_cast<char*>(&value), sizeof(T));
  } else if constexpr (requires { value.resize(0); }) {
    size_t size = value.size();
    visit_bytes(size, visit);
    value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      if (size > 0) visit(reinterpret_cast<char*>(value.data()), size * sizeof(value[0]));
    } else {
      for (auto& element : value) visit_bytes(element, visit);
    }
  } else {
    std::apply([&](auto&... fields) { (visit_bytes(fields, visit), ...); }, tie_fields(value));
  }
}

template <typename T>
std::string pack(T value) {
  std::string bytes;
  visit_bytes(value, [&](const char* data, size_t size) { bytes.append(data, size); });
  return bytes;
}

template <typename T>
T unpack(std::string_view bytes) {
  T value{};
  visit_bytes(value, [&](char* data, size_t size) { bytes.remove_prefix(bytes.copy(data, size)); });
  return value;
}

}  // namespace patchcraft::distributed
