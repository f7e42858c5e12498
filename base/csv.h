// Reads CSV in the dialects that spreadsheets and data frame libraries write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace patchcraft {

inline constexpr size_t kMaxCsvRowBytes = size_t{1} << 20;

// Equals PATH_MAX. Only get_cell checks this limit, so unused columns are exempt.
inline constexpr size_t kMaxCsvCellBytes = 4096;

// Alternative names of one column, in order of preference. The comparison ignores letter case,
// spaces, underscores, hyphens and dots: "Image Path" equals "image_path".
using ColumnNames = std::vector<std::string>;

// The index of a column, or std::nullopt for one that the header lacks.
using ColumnIndex = std::optional<size_t>;

// Returns the file's text as UTF-8, without a byte-order mark. Throws std::runtime_error, naming
// the format, for an archive, a workbook or another file that is not CSV.
std::string read_csv_text(InputFile& file);

// Whether `cell` is empty or a marker for a missing value, such as R's NA.
bool is_missing_value(std::string_view cell);

// Parses rows from UTF-8 text, which must outlive the reader. All errors are std::runtime_error.
class CsvReader {
 public:
  // Whether a cell looks like a row's key: a value of `columns[0]`, such as the path of an image.
  using KeyPredicate = bool (*)(const std::string& cell);

  // The header is the first row that has `columns[0]` and the most of the other `columns`. It
  // determines the separator: comma, semicolon, tab or vertical bar. A multi-line cell that
  // contains a match of `is_key` is an error, because stray quotes have enclosed other rows.
  CsvReader(
      std::string_view text, const std::vector<ColumnNames>& columns,
      KeyPredicate is_key = [](const std::string& /*cell*/) { return false; });

  // Empty if no row has `columns[0]`.
  const std::vector<std::string>& get_header() const { return header_; }

  // Returns the column of the first of `names` that is in the header. Throws if two columns have
  // that name.
  ColumnIndex find_column(const ColumnNames& names) const;

  // Calls `on_row` for each row below the header, except blank rows and repeated headers. Errors,
  // including those of `on_row`, are prefixed with the line number.
  void read_rows(const std::function<void()>& on_row);

  // A trimmed cell of the current row. Empty if the row or the header lacks `column`.
  std::string_view get_cell(ColumnIndex column) const;

  // The line on which the current row starts.
  int64_t get_line_number() const { return line_number_; }

 private:
  struct Cell {
    std::string text;
    bool has_unmatched_quote = false;
  };

  void parse_row();
  bool parse_quoted_cell(Cell& cell);
  void check_row() const;

  std::string_view remaining_;
  KeyPredicate is_key_;
  char separator_ = ',';
  std::vector<std::string> header_;
  std::vector<Cell> cells_;  // Reused between rows. Only the first cell_count_ are valid.
  size_t cell_count_ = 0;
  bool is_row_too_long_ = false;
  int64_t line_number_ = 0;
  int64_t next_line_number_ = 1;
};

}  // namespace patchcraft
