#include "base/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>

namespace patchcraft {

std::string_view trim_whitespace(std::string_view text) {
  const auto is_visible_ascii = [](char c) { return c > ' ' && c <= '~'; };
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back())))
    return text;  // Fast path: a CSV file has millions of cells.
  for (size_t size = 0; size != text.size();) {
    size = text.size();
    for (const std::string_view space : {" ", "\t", "\xc2\xa0", "\x1a"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string to_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::string> split_and_trim(std::string_view text, char separator) {
  std::vector<std::string> fields;
  for (size_t end = 0; end != text.npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    fields.emplace_back(trim_whitespace(text.substr(0, end)));
  }
  return fields;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_fully_parsed = error == std::errc() && end == text.data() + text.size();
  return is_fully_parsed && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

std::string escape_for_terminal(std::string_view text) {
  std::string escaped = std::format("{:?}", text);
  return escaped.size() == text.size() + 2 ? std::string(text) : escaped;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  // std::format pads by display width, which is at most the byte count. So the padding that it
  // adds to reach cell.size() columns is the difference between the two.
  const auto get_display_width = [](const std::string& cell) {
    return 2 * cell.size() - std::formatted_size("{:<{}}", cell, cell.size());
  };
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], get_display_width(row[i]));
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line = std::format("{:<{}}", row.at(0), widths[0]);
    for (size_t i = 1; i < row.size(); ++i) line += std::format("  {:>{}}", row[i], widths[i]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string escape_csv_cell(std::string_view text, std::string_view formula_prefix) {
  const bool is_formula = text.find_first_of("=+-@ \t\r\n") == 0;
  std::string cell = is_formula ? std::string(formula_prefix).append(text) : std::string(text);
  // Semicolons and tabs separate cells for some spreadsheets.
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace patchcraft
