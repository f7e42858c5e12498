#include "base/csv.h"

#include <iconv.h>

#include <algorithm>
#include <cctype>
#include <format>
#include <memory>
#include <span>
#include <stdexcept>

#include "base/error_message.h"
#include "base/text.h"

namespace patchcraft {
namespace {

using namespace std::string_view_literals;

// Throws if `prefix`, the first bytes of a file, identifies another format than CSV.
void check_file_format(std::string_view prefix) {
  constexpr const char* kExtractHint = "extract it and pass the directory";
  constexpr const char* kExportHint = "export its paths and labels as CSV";
  struct Format {
    std::string_view signature;
    const char* name;
    const char* hint;
    size_t offset = 0;
  };
  constexpr Format kFormats[] = {
      {"PK\3\4", "a zip archive or a workbook", "extract the archive, or save the sheet as CSV"},
      {"ustar\0"sv, "a tar archive", kExtractHint, 257},
      {"ustar  \0"sv, "a tar archive", kExtractHint, 257},
      {"\x1f\x8b", "a gzip archive", kExtractHint},
      {"BZh91AY", "a bzip2 archive", kExtractHint},
      {"\3757zXZ", "an xz archive", kExtractHint},
      {"\x28\xb5\x2f\xfd", "a Zstandard archive", kExtractHint},
      {"7z\xbc\xaf", "a 7z archive", kExtractHint},
      {"Rar!\x1a", "a RAR archive", kExtractHint},
      {"\xd0\xcf\x11\xe0", "an Excel workbook", "save the sheet as CSV"},
      {"PAR1", "a Parquet file", kExportHint},
      {"ARROW1", "an Arrow file", kExportHint},
      {"\xff\xff\xff\xff", "an Arrow stream", kExportHint},
      {"\x89HDF", "an HDF5 file", kExportHint},
      {"\x93NUMPY", "a NumPy array", kExportHint},
      {"SQLite format 3", "an SQLite database", kExportHint}};
  const auto throw_format_error = [](std::string_view name, std::string_view hint) {
    throw std::runtime_error(std::format("the file is {}, not CSV; {}", name, hint));
  };
  for (const auto& [signature, name, hint, offset] : kFormats) {
    if (prefix.substr(std::min(offset, prefix.size())).starts_with(signature))
      throw_format_error(name, hint);
  }
  std::string compact_prefix(strip_byte_order_mark(prefix));
  std::erase_if(compact_prefix, [](unsigned char c) { return std::isspace(c) != 0; });
  for (const std::string_view json_prefix : {"{\"", "[{", "[[", "[\""}) {
    if (compact_prefix.starts_with(json_prefix)) throw_format_error("JSON", kExportHint);
  }
}

// `bytes` starts with a byte-order mark.
std::string convert_utf16_to_utf8(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw std::runtime_error("this system cannot convert UTF-16; save the file as UTF-8");
  const std::unique_ptr<void, int (*)(iconv_t)> guard(converter, iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* input = bytes.data();
  char* output = text.data();
  size_t input_bytes_left = bytes.size();
  size_t output_bytes_left = text.size();
  if (iconv(converter, &input, &input_bytes_left, &output, &output_bytes_left) ==
      static_cast<size_t>(-1))
    throw std::runtime_error(std::format("invalid UTF-16 at byte {}", input - bytes.data()));
  text.resize(text.size() - output_bytes_left);
  return text;
}

// See ColumnNames. Also removes '#', which NumPy's savetxt writes before the header.
std::string normalize_column_name(std::string_view name) {
  std::string normalized = to_lower_case(name);
  std::erase_if(normalized, [](char c) { return " _-.#"sv.contains(c); });
  return normalized;
}

}  // namespace

std::string read_csv_text(InputFile& file) {
  constexpr size_t kMaxFileBytes = size_t{1} << 31;
  check_file_format(as_text(file.read_prefix(512)));
  const std::string_view bytes = as_text(file.read_all(kMaxFileBytes));
  if (has_utf16_byte_order_mark(bytes)) return convert_utf16_to_utf8(std::string(bytes));
  if (bytes.substr(0, 2).contains('\0'))
    throw std::runtime_error(
        "the file is binary, or UTF-16 without a byte-order mark; save it as UTF-8");
  return std::string(strip_byte_order_mark(bytes));
}

bool is_missing_value(std::string_view cell) {
  constexpr std::string_view kMarkers[] = {"na", "n/a", "#n/a", "<na>", "nan", "-nan", "null"};
  return cell.empty() || (cell.size() > 1 && cell.size() <= 4 &&
                          std::ranges::contains(kMarkers, to_lower_case(cell)));
}

CsvReader::CsvReader(std::string_view text, const std::vector<ColumnNames>& columns,
                     KeyPredicate is_key)
    : is_key_(is_key) {
  constexpr int kMaxTitleRows = 50;
  int64_t best_score = 0;
  size_t header_end = text.size();
  int64_t first_data_line = 1;
  char best_separator = ',';
  for (const char separator : {',', ';', '\t', '|'}) {
    separator_ = separator;
    remaining_ = text;
    next_line_number_ = 1;
    for (int row = 0; row < kMaxTitleRows && !remaining_.empty(); ++row) {
      parse_row();
      if (text.size() - remaining_.size() > kMaxCsvRowBytes) break;
      std::vector<std::string> names;
      for (const Cell& cell : std::span(cells_).first(cell_count_))
        names.push_back(normalize_column_name(cell.text));
      const auto is_present = [&](const ColumnNames& column) {
        return std::ranges::any_of(column, [&](const std::string& name) {
          return std::ranges::contains(names, normalize_column_name(name));
        });
      };
      if (!is_present(columns.front())) continue;
      // The second term breaks ties against a row with a single cell, which may be a title.
      const int64_t score =
          2 * std::ranges::count_if(columns, is_present) + (cell_count_ > 1 ? 1 : 0);
      if (score <= best_score) continue;
      best_score = score;
      best_separator = separator;
      header_end = text.size() - remaining_.size();
      first_data_line = next_line_number_;
      header_.clear();
      for (const Cell& cell : std::span(cells_).first(cell_count_)) header_.push_back(cell.text);
    }
  }
  separator_ = best_separator;
  remaining_ = text.substr(header_end);
  next_line_number_ = first_data_line;
}

ColumnIndex CsvReader::find_column(const ColumnNames& names) const {
  for (const std::string& name : names) {
    const std::string normalized = normalize_column_name(name);
    ColumnIndex column;
    for (size_t i = 0; i < header_.size(); ++i) {
      if (normalize_column_name(header_[i]) != normalized) continue;
      if (column)
        throw std::runtime_error(std::format("the header has two columns named {:?}", name));
      column = i;
    }
    if (column) return column;
  }
  return std::nullopt;
}

void CsvReader::read_rows(const std::function<void()>& on_row) {
  while (!remaining_.empty()) {
    // Concatenated files repeat the byte-order mark and the header.
    remaining_ = strip_byte_order_mark(remaining_);
    parse_row();
    if (std::ranges::equal(std::span(cells_).first(cell_count_), header_, {}, &Cell::text))
      continue;
    while (cell_count_ > 0 && cells_[cell_count_ - 1].text.empty()) --cell_count_;
    try {
      check_row();
      if (cell_count_ > 0) on_row();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(std::format("line {}: {}", line_number_, format_exception(error)));
    }
  }
}

std::string_view CsvReader::get_cell(ColumnIndex column) const {
  if (!column || *column >= cell_count_) return "";
  const Cell& cell = cells_[*column];
  if (cell.has_unmatched_quote) {
    throw std::runtime_error(std::format(
        "a quote in column {:?} is not closed at the end of its cell", header_[*column]));
  }
  if (cell.text.size() > kMaxCsvCellBytes) {
    throw std::runtime_error(
        std::format("column {:?} has over {} bytes", header_[*column], kMaxCsvCellBytes));
  }
  return cell.text;
}

void CsvReader::parse_row() {
  line_number_ = next_line_number_;
  const size_t start_size = remaining_.size();
  cell_count_ = 0;
  for (char delimiter = separator_; delimiter == separator_;) {
    if (cell_count_ == cells_.size()) cells_.emplace_back();
    Cell& cell = cells_[cell_count_++];
    const auto find_cell_end = [&] {
      const auto is_delimiter = [&](char c) { return c == separator_ || c == '\n' || c == '\r'; };
      return std::ranges::find_if(remaining_, is_delimiter) - remaining_.begin();
    };
    size_t end = find_cell_end();
    const std::string_view raw_text = trim_whitespace(remaining_.substr(0, end));
    cell.has_unmatched_quote = raw_text.starts_with('"') && !parse_quoted_cell(cell);
    if (raw_text.starts_with('"') && !cell.has_unmatched_quote) {
      end = find_cell_end();
    } else {
      cell.text = raw_text;
    }
    delimiter = end < remaining_.size() ? remaining_[end] : '\n';
    const size_t delimiter_size = remaining_.substr(end).starts_with("\r\n") ? 2 : 1;
    remaining_.remove_prefix(std::min(end + delimiter_size, remaining_.size()));
    is_row_too_long_ = start_size - remaining_.size() > kMaxCsvRowBytes;
    if (is_row_too_long_) break;
  }
  ++next_line_number_;
}

// A quote opens a quoted cell only if the matching quote ends that cell. Otherwise this consumes
// nothing and returns false: the quote is text, as in a tab-separated file written without quoting.
bool CsvReader::parse_quoted_cell(Cell& cell) {
  const size_t start = remaining_.find('"') + 1;
  size_t end = remaining_.find('"', start);
  while (end != remaining_.npos && remaining_.substr(end).starts_with("\"\""))
    end = remaining_.find('"', end + 2);
  if (end == remaining_.npos) return false;
  const std::string_view suffix = remaining_.substr(end + 1);
  const char delimiters[] = {separator_, '\n', '\r', '\0'};
  if (!trim_whitespace(suffix.substr(0, suffix.find_first_of(delimiters))).empty()) return false;

  cell.text.clear();
  for (size_t i = start; i < end; i += remaining_[i] == '"' ? 2 : 1) {
    const char c = remaining_[i];
    cell.text += c;
    if (c == '\n' || (c == '\r' && remaining_[i + 1] != '\n')) ++next_line_number_;
  }
  cell.text = std::string(trim_whitespace(cell.text));
  remaining_ = suffix;
  return true;
}

void CsvReader::check_row() const {
  if (is_row_too_long_)
    throw std::runtime_error(std::format("the row has over {} bytes", kMaxCsvRowBytes));
  if (cell_count_ > header_.size()) {
    throw std::runtime_error(
        "the row has more cells than the header; quote a cell that contains the separator, or in R "
        "pass row.names = FALSE");
  }
  if (next_line_number_ == line_number_ + 1) return;
  // Two stray quotes can enclose whole rows in what is formally one valid cell.
  for (const Cell& cell : std::span(cells_).first(cell_count_)) {
    if (!cell.text.contains(separator_) || cell.text.find_first_of("\r\n") == cell.text.npos)
      continue;
    std::string text = cell.text;
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, separator_);
    const std::vector<std::string> parts = split_and_trim(text, separator_);
    // The last part is the end of the cell, so it may be this row's own key.
    if (separator_ == '\t' || std::any_of(parts.begin(), parts.end() - 1, is_key_)) {
      throw std::runtime_error(std::format(
          "a quote opens a cell that ends on line {} and contains other rows; remove or double "
          "the stray quote",
          next_line_number_ - 1));
    }
  }
}

}  // namespace patchcraft
