#include "base/error_message.h"

#include <new>

namespace patchcraft {

std::string format_exception(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  constexpr size_t kRetainedByteCount = 300;  // At each end of the message.
  std::string text = error.what();
  if (text.size() <= 2 * kRetainedByteCount) return text;
  // A UTF-8 code point has up to three continuation bytes, 10xxxxxx.
  const auto find_code_point_start = [&](size_t offset) {
    for (int i = 0; i < 3 && (text[offset] & 0xc0) == 0x80; ++i) ++offset;
    return offset;
  };
  return text.substr(0, find_code_point_start(kRetainedByteCount)) + " ... " +
         text.substr(find_code_point_start(text.size() - kRetainedByteCount));
}

}  // namespace patchcraft
