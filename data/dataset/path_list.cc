#include "data/dataset/path_list.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <stdexcept>
#include <string_view>

#include "base/text.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

struct Line {
  std::string text;
  bool ends_with_line_feed = false;
};

// Truncates a line to PATH_MAX + 1 bytes, which is still too long to be a valid path.
Line read_line(std::istream& list, bool is_nul_separated) {
  Line line;
  char c = 0;
  while (list.get(c) && c != '\0' && (is_nul_separated || (c != '\n' && c != '\r'))) {
    if (line.text.size() <= PATH_MAX) line.text += c;
  }
  line.ends_with_line_feed = c == '\n';
  return line;
}

// Throws if `line` is the start of an image or of UTF-16 text. Such a line has invalid UTF-8, and
// ends at a NUL or a CR instead of an LF.
void check_stream_is_list(const Line& line) {
  if (line.ends_with_line_feed || escape_for_terminal(line.text) == line.text) return;
  if (!identify_format(as_bytes(line.text)).empty())
    throw std::runtime_error(
        "- reads a list of paths, not an image; to read an image, pass /dev/stdin");
  if (has_utf16_byte_order_mark(line.text))
    throw std::runtime_error("the list of paths is in UTF-16; save it as UTF-8");
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string_view strip_quotes_and_whitespace(std::string_view line) {
  line = trim_whitespace(strip_byte_order_mark(line));
  const bool is_quoted = line.size() > 1 && line.front() == line.back() &&
                         (line.front() == '"' || line.front() == '\'');
  return is_quoted ? line.substr(1, line.size() - 2) : line;
}

}  // namespace

std::optional<std::string> read_listed_path(std::istream& list, bool is_nul_separated) {
  while (list) {
    const Line line = read_line(list, is_nul_separated);
    if (path_exists(line.text)) return line.text;
    check_stream_is_list(line);
    const std::string path(strip_quotes_and_whitespace(line.text));
    if (path.empty()) continue;
    std::string posix_path = path;
    std::ranges::replace(posix_path, '\\', '/');
    return !path_exists(path) && path_exists(posix_path) ? posix_path : path;
  }
  return std::nullopt;
}

}  // namespace patchcraft
