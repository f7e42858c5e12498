// JSON from a weight file: its header, and the settings in its metadata.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace patchcraft {

// Throws std::runtime_error if `text` is not valid JSON, or is nested more than 16 deep.
nlohmann::json parse_stored_json(std::string_view text);

// Throws std::runtime_error if a field is floating point in `stored` but not in `prototype`.
// nlohmann::json would cast it to an integer, which is undefined behavior for large values.
void check_integer_fields(const nlohmann::json& prototype, const nlohmann::json& stored);

template <typename T>
T from_stored_json(const nlohmann::json& stored) {
  check_integer_fields(T{}, stored);
  return stored.get<T>();
}

}  // namespace patchcraft
