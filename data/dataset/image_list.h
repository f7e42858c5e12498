// CSV files with one image per row: data set lists and score files.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/csv.h"
#include "data/dataset/dataset.h"

namespace patchcraft {

// The values in the cells of one row. A member is empty if the row does not specify it.
struct ListRow {
  std::string path;  // With slashes as separators, and without "." components.
  std::optional<bool> generated;
  Split split;
  std::string set;
  std::string source;
  bool is_label_confirmed = false;  // If true, `generated` is not checked against the directory.
};

struct ListFormat {
  // Further names for the label column, which are tried after the default ones.
  ColumnNames extra_label_names = {};

  // If false, no label column is read: the label comes from `on_row` or from the directory names.
  bool reads_labels = true;

  // If true, a label that contradicts its directory's name adds to Dataset::notes instead of
  // throwing.
  bool trusts_labels = false;

  // Called for each row before it is stored. It may modify the row, or throw std::runtime_error.
  std::function<void(ListRow&)> on_row = nullptr;
};

// Returns the text of a CSV file; see read_csv_text. Also throws if the file is an image.
std::string read_csv_file(const std::string& path);

// Finds the header, by the path column and `other_columns`. Throws if there is none.
CsvReader open_image_list(std::string_view text, const DatasetOptions& options,
                          const ColumnNames& other_columns = {});

// Returns the column `name`, which is the value of the option `flag`. If the column is absent,
// throws unless `options.allows_absent_columns`. In that case, or if `name` is empty, searches for
// `default_names`.
ColumnIndex find_named_column(const CsvReader& csv, const DatasetOptions& options, const char* flag,
                              const std::string& name, const ColumnNames& default_names);

// Returns the columns that read_image_list does not use.
std::vector<size_t> list_unrecognized_columns(const CsvReader& csv, const DatasetOptions& options);

// Lists the first column names, for an error message.
std::string format_header(const CsvReader& csv);

// Removes "." components, and converts backslashes to slashes unless the file exists as spelled.
std::string normalize_listed_path(const std::string& root, std::string_view cell);

// Returns one sample per row, except for rows in excluded directories. Relative paths start at
// `root`. Directory names supply the label, split and source that a row lacks.
Dataset read_image_list(CsvReader& csv, const std::string& root, const DatasetOptions& options,
                        const ListFormat& format);

}  // namespace patchcraft
