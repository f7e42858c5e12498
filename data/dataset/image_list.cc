#include "data/dataset/image_list.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>
#include <map>
#include <stdexcept>
#include <unordered_map>

#include "base/text.h"
#include "data/dataset/labels.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

const ColumnNames kPathNames = {"path",          "image_path", "file_path", "img_path",
                                "relative_path", "filename",   "file",      "image_file",
                                "image_name",    "image",      "img"};
const ColumnNames kLabelNames = {"label",  "labels",  "true_label",   "ground_truth", "truth",
                                 "y_true", "is_fake", "is_generated", "is_ai",        "is_real"};

// If the file also has one of these, its column "label" may be a detector's prediction.
const ColumnNames kGroundTruthNames = {"true_label", "ground_truth", "truth", "y_true"};

// Columns that may repeat the label as a class name.
const ColumnNames kClassNameColumnNames = {"label_str", "label_name", "label_text", "class_name",
                                           "class"};

// Converts to Unicode NFC. macOS writes names in NFD, in which an accent is a separate code point.
std::string normalize_unicode(std::string text) {
  if (std::ranges::all_of(text, [](char c) { return (c & 0x80) == 0; })) return text;
  const std::unique_ptr<uint8_t, void (*)(void*)> normalized(utf8proc_NFC(as_bytes(text).data()),
                                                             std::free);
  return normalized ? reinterpret_cast<const char*>(normalized.get()) : text;  // Null if invalid.
}

// Caches the result of parsing each distinct cell. Millions of rows have few distinct values.
template <typename Value>
using CellCache = std::map<std::string, Value, std::less<>>;

template <typename Value>
const Value& memoize(CellCache<Value>& cache, std::string_view cell, const auto& parse) {
  const auto entry = cache.find(cell);
  return entry != cache.end() ? entry->second : cache.emplace(cell, parse()).first->second;
}

// Converts the cells of the current row to a ListRow.
class RowParser {
 public:
  RowParser(const CsvReader& csv, const std::string& root, const DatasetOptions& options,
            const ListFormat& format)
      : csv_(csv),
        root_(root),
        class_names_(options.class_names),
        path_column_(
            find_named_column(csv, options, "--path-column", options.path_column, kPathNames)),
        split_column_(
            find_named_column(csv, options, "--split-column", options.split_column, {"split"})),
        set_column_(find_named_column(csv, options, "--set-column", options.set_column, {"set"})),
        source_column_(
            find_named_column(csv, options, "--source-column", options.source_column, {"source"})) {
    if (!split_column_)
      fallback_split_column_ =
          csv.find_column({"subset", "partition", "data_split", "phase", "usage"});
    if (!format.reads_labels) return;
    label_column_ =
        find_named_column(csv, options, "--label-column", options.label_column, kLabelNames);
    if (!label_column_) label_column_ = csv.find_column(format.extra_label_names);
    true_means_generated_ = label_column_ != csv.find_column({"is_real", "real"});
    if (!options.label_column.empty()) return;
    class_name_column_ = csv.find_column(kClassNameColumnNames);
    if (const ColumnIndex truth = csv.find_column(kGroundTruthNames); truth != label_column_)
      ground_truth_column_ = truth;
  }

  bool uses_column(ColumnIndex column) const {
    return std::ranges::contains(
        std::array{path_column_, split_column_, set_column_, source_column_, fallback_split_column_,
                   label_column_, class_name_column_, ground_truth_column_},
        column);
  }

  ListRow parse_row() {
    ListRow row{normalize_listed_path(root_, csv_.get_cell(path_column_)), parse_label_cells(),
                parse_split_cell(split_column_), parse_group_name(set_column_, set_spellings_),
                parse_group_name(source_column_, source_spellings_)};
    if (row.split == Split::unmarked && !is_missing_value(csv_.get_cell(split_column_))) {
      throw std::runtime_error(std::format("the split {:?} is none of train, val and test",
                                           csv_.get_cell(split_column_)));
    }
    const Split set_split = parse_split_cell(set_column_);
    if (row.split == Split::unmarked)
      row.split = std::max(set_split, parse_split_cell(fallback_split_column_));
    if (row.source.empty() && set_split == Split::unmarked) row.source = row.set;
    return row;
  }

 private:
  struct Spellings {
    // The first spelling of each name, by its lower-case form without a final period.
    std::unordered_map<std::string, std::string> by_key;
    std::string_view previous;  // The last result, which consecutive rows usually share.
  };

  // Returns the name of a set or a source. "Camera" and "camera." are the same name.
  std::string parse_group_name(ColumnIndex column, Spellings& spellings) const {
    std::string_view name = csv_.get_cell(column);
    if (name == spellings.previous) return std::string(name);
    if (is_missing_value(name)) return "";
    // Removes the apostrophe with which escape_csv_cell prefixes a formula.
    if (name.starts_with('\'') && name.find_first_of("=+-@ \t\r\n") == 1) name.remove_prefix(1);
    if (name.ends_with('/')) return std::string(name);  // A directory.
    const std::string spelling = normalize_unicode(std::string(name));
    const std::string key =
        to_lower_case(spelling.ends_with('.') ? spelling.substr(0, spelling.size() - 1) : spelling);
    spellings.previous = spellings.by_key.try_emplace(key, spelling).first->second;
    return std::string(spellings.previous);
  }

  Split parse_split_cell(ColumnIndex column) {
    const std::string_view cell = csv_.get_cell(column);
    return cell.empty() ? Split::unmarked
                        : memoize(split_cache_, cell, [&] { return parse_split(cell); });
  }

  bool parse_label_cell(std::string_view cell) {
    return memoize(label_cache_, cell,
                   [&] { return parse_label(cell, class_names_, true_means_generated_); });
  }

  std::optional<bool> parse_ground_truth_cell() {
    const std::string_view cell = csv_.get_cell(ground_truth_column_);
    if (is_missing_value(cell)) return std::nullopt;
    try {
      return parse_label_cell(cell);
    } catch (const std::runtime_error&) {
      // The column has other values than labels, such as paths of masks.
      ground_truth_column_.reset();
      return std::nullopt;
    }
  }

  // Throws if `other_label`, which is from `column`, differs from `generated`.
  void check_label(bool generated, std::optional<bool> other_label, ColumnIndex column) const {
    if (other_label.value_or(generated) == generated) return;
    throw std::runtime_error(std::format(
        "the label {0:?} means {1}, which contradicts {2:?} in column {3:?}; if that column is "
        "right, pass --label-column {3:?}",
        csv_.get_cell(label_column_), get_class_name(generated), csv_.get_cell(column),
        csv_.get_header()[*column]));
  }

  std::optional<bool> parse_label_cells() {
    const std::string_view cell = csv_.get_cell(label_column_);
    const std::string_view name =
        class_name_column_ != label_column_ ? csv_.get_cell(class_name_column_) : "";
    // A class column may also name image content, such as "nature" or "human".
    const ParsedName parsed = name.empty() ? ParsedName() : parse_name(name);
    const auto name_label =
        parsed.confidence == Confidence::strong ? std::optional(parsed.generated) : std::nullopt;
    if (is_missing_value(cell)) return name_label;
    const bool generated = parse_label_cell(cell);
    const std::optional<bool> true_label = parse_ground_truth_cell();
    check_label(generated, true_label, ground_truth_column_);
    check_label(generated, name_label, class_name_column_);
    return generated;
  }

  const CsvReader& csv_;
  const std::string& root_;
  const ClassNames& class_names_;
  ColumnIndex path_column_;
  ColumnIndex split_column_;
  ColumnIndex set_column_;
  ColumnIndex source_column_;
  ColumnIndex fallback_split_column_;  // Unlike split_column_, it may have other values.
  ColumnIndex label_column_;
  ColumnIndex class_name_column_;
  ColumnIndex ground_truth_column_;
  bool true_means_generated_ = true;
  CellCache<bool> label_cache_;
  CellCache<Split> split_cache_;
  Spellings set_spellings_;
  Spellings source_spellings_;
};

}  // namespace

std::string read_csv_file(const std::string& path) {
  InputFile file(path);
  if (!identify_format(file.read_prefix(kSignatureSize)).empty())
    throw std::runtime_error(
        "the file is an image, not CSV; to score one image, run patchcraft detect");
  return read_csv_text(file);
}

CsvReader open_image_list(std::string_view text, const DatasetOptions& options,
                          const ColumnNames& other_columns) {
  const auto append_name = [](const std::string& name, ColumnNames names) {
    if (!name.empty()) names.push_back(name);
    return names;
  };
  CsvReader csv(text,
                {append_name(options.path_column, kPathNames),
                 append_name(options.label_column, kLabelNames), other_columns},
                has_image_extension);
  if (csv.get_header().empty()) {
    throw std::runtime_error(
        options.path_column.empty()
            ? "the file needs a header with a column named path, filename or image; select another "
              "name with --path-column"
            : std::format("--path-column: the file has no column named {:?}", options.path_column));
  }
  return csv;
}

ColumnIndex find_named_column(const CsvReader& csv, const DatasetOptions& options, const char* flag,
                              const std::string& name, const ColumnNames& default_names) {
  if (name.empty()) return csv.find_column(default_names);
  if (const ColumnIndex column = csv.find_column({name})) return column;
  if (options.allows_absent_columns) return csv.find_column(default_names);
  throw std::runtime_error(std::format("{}: the file has no column named {:?}; its columns are {}",
                                       flag, name, format_header(csv)));
}

std::vector<size_t> list_unrecognized_columns(const CsvReader& csv, const DatasetOptions& options) {
  const std::string root;
  const RowParser parser(csv, root, options, {});
  std::vector<size_t> columns;
  for (size_t i = 0; i < csv.get_header().size(); ++i) {
    if (!parser.uses_column(i)) columns.push_back(i);
  }
  return columns;
}

std::string format_header(const CsvReader& csv) {
  constexpr size_t kMaxBytes = 200;
  const std::string names = join(csv.get_header(), ", ");
  return escape_for_terminal(names.substr(0, kMaxBytes)) + (names.size() > kMaxBytes ? "..." : "");
}

std::string normalize_listed_path(const std::string& root, std::string_view cell) {
  if (cell.empty()) throw std::runtime_error("the path is empty");
  std::string path(cell);
  std::error_code ignored;
  if (path.contains('\\') && !fs::exists(fs::path(root) / path, ignored))
    std::ranges::replace(path, '\\', '/');
  const bool is_normal = !path.starts_with('.') && !path.contains("/.") && !path.contains("//");
  return is_normal ? path : fs::path(path).lexically_normal().string();
}

Dataset read_image_list(CsvReader& csv, const std::string& root, const DatasetOptions& options,
                        const ListFormat& format) {
  struct RowOrigin {
    int64_t line_number;
    int32_t directory_index;
    bool has_label;
    bool is_label_confirmed;
  };
  Dataset data{root};
  std::vector<RowOrigin> origins;
  std::vector<std::string> directories;
  StringInterner intern_directory(directories);
  StringInterner intern_source(data.sources);
  StringInterner intern_set(data.sets);
  RowParser parser(csv, root, options, format);
  csv.read_rows([&] {
    ListRow row = parser.parse_row();
    if (format.on_row) format.on_row(row);
    const std::string_view directory = get_directory(row.path);
    const int32_t source = intern_source(row.source.empty() ? directory : row.source);
    origins.push_back({csv.get_line_number(), intern_directory(directory),
                       row.generated.has_value(), row.is_label_confirmed});
    data.samples.push_back({std::move(row.path), row.generated.value_or(false), row.split, source,
                            intern_set(row.set), static_cast<int32_t>(data.size())});
  });

  const std::vector<DirectoryLabels> labels =
      label_directories(directories, root, options.class_names);
  int64_t contradiction_count = 0;
  std::string first_contradiction;
  bool has_inherited_label = false;
  for (Sample& sample : data.samples) {
    const RowOrigin& origin = origins[sample.row_index];
    const DirectoryLabels& directory_labels = labels[origin.directory_index];
    if (directory_labels.is_excluded) continue;
    if (sample.split == Split::unmarked) sample.split = directory_labels.split;
    sample.class_depth = directory_labels.class_depth;
    if (!origin.has_label && !directory_labels.generated) {
      throw std::runtime_error(std::format(
          "line {}: {} has no label, and is in {}; name the column with --label-column, or the "
          "directories with --real and --generated",
          origin.line_number, escape_for_terminal(sample.path),
          directory_labels.is_ambiguous ? "directories of both classes"
                                        : "no directory such as real or fake"));
    }
    if (!origin.has_label) {
      sample.generated = *directory_labels.generated;
      has_inherited_label |= directory_labels.is_inherited;
    } else if (!origin.is_label_confirmed && directory_labels.is_decisive &&
               directory_labels.generated == !sample.generated && contradiction_count++ == 0) {
      first_contradiction =
          std::format("line {} labels {} as {}", origin.line_number,
                      escape_for_terminal(sample.path), get_class_name(sample.generated));
    }
  }
  if (contradiction_count > 0) {
    data.notes.push_back(std::format("{} of {} labels contradict their directory: {}",
                                     contradiction_count, data.size(), first_contradiction));
    if (!format.trusts_labels && options.label_column.empty()) {
      throw std::runtime_error(data.notes.back() +
                               ". If 1 means real, pass --real 1; if the labels are right, name "
                               "their column with --label-column");
    }
  }
  const size_t excluded_count = std::erase_if(data.samples, [&](const Sample& sample) {
    return labels[origins[sample.row_index].directory_index].is_excluded;
  });
  if (excluded_count > 0) {
    data.notes.push_back(
        std::format("left out {} rows in cache or ignored directories", excluded_count));
  }
  if (has_inherited_label && data.count_class(!data.samples.front().generated) == 0) {
    data.notes.push_back(std::format("by the directories in paths such as {}, every image is {}",
                                     escape_for_terminal(data.get_path(0)),
                                     get_class_name(data.samples.front().generated)));
  }
  return data;
}

}  // namespace patchcraft
