// String utilities, and the escaping of untrusted text for terminals and CSV files.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace patchcraft {

inline std::string_view as_text(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::span<const uint8_t> as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// Removes leading and trailing spaces, tabs, no-break spaces and DOS end-of-file marks (0x1a).
std::string_view trim_whitespace(std::string_view text);

// Converts ASCII letters only.
std::string to_lower_case(std::string_view text);

// Returns the fields between separators, without surrounding whitespace. There is at least one.
std::vector<std::string> split_and_trim(std::string_view text, char separator);

// Concatenates the strings of `parts`, with `separator` between them.
template <typename Strings>
std::string join(const Strings& parts, std::string_view separator) {
  std::string text;
  for (bool is_first = true; const std::string_view part : parts)
    text.append(std::exchange(is_first, false) ? "" : separator).append(part);
  return text;
}

// Returns std::nullopt unless all of `text` is a finite number.
std::optional<double> parse_number(std::string_view text);

// Removes a leading UTF-8 byte-order mark.
inline std::string_view strip_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

inline bool has_utf16_byte_order_mark(std::string_view text) {
  return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
}

// Quotes and escapes text that has control characters, double quotes, backslashes or invalid UTF-8.
// Other text is unchanged.
std::string escape_for_terminal(std::string_view text);

// Formats `rows` for a terminal. The first column is left-aligned, the others right-aligned.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

// Quotes a CSV cell where needed. Text that a spreadsheet would evaluate as a formula gets
// `formula_prefix` in front.
std::string escape_csv_cell(std::string_view text, std::string_view formula_prefix = "'");

// With the prefix "./", an escaped path still refers to the same file.
inline std::string escape_csv_path(std::string_view path) {
  return escape_csv_cell(path, "./");
}

}  // namespace patchcraft
