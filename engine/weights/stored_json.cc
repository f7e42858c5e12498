#include "engine/weights/stored_json.h"

#include <format>
#include <stdexcept>

#include "base/text.h"

namespace patchcraft {
namespace {

using Json = nlohmann::json;

// nlohmann::json has no depth limit and allocates about 70 bytes per bracket. Its parser callback
// could check the depth, but makes parsing quadratic.
void check_nesting_depth(std::string_view text) {
  constexpr int kMaxDepth = 16;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '\\') ++i;
    if (character == '"') in_string = !in_string;
    if (in_string) continue;
    if (character == ']' || character == '}') --depth;
    if ((character == '[' || character == '{') && ++depth > kMaxDepth)
      throw std::runtime_error(std::format("the JSON is nested more than {} deep", kMaxDepth));
  }
}

}  // namespace

Json parse_stored_json(std::string_view text) {
  check_nesting_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    throw std::runtime_error(
        std::format("the JSON is damaged: {}", escape_for_terminal(error.what())));
  }
}

void check_integer_fields(const Json& prototype, const Json& stored) {
  if (stored.is_number_float() && !prototype.is_number_float())
    throw std::runtime_error(std::format("expected an integer, got {}", stored.dump()));
  if (!stored.is_structured()) return;
  for (const auto& item : stored.items()) {
    const auto field = prototype.find(item.key());
    check_integer_fields(field == prototype.end() ? Json() : *field, item.value());
  }
}

}  // namespace patchcraft
