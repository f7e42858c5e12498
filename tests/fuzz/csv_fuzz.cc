// Parses the input as a data set's CSV file, a list of paths, a split file, and a single cell.
#include <sstream>

#include "base/csv.h"
#include "data/dataset/path_list.h"
#include "data/dataset/split_record.h"
#include "data/dataset/version1.h"
#include "data/image/signatures.h"
#include "tests/fuzz/support.h"

namespace patchcraft::fuzz {
namespace {

void fuzz_dataset(std::string_view input) {
  Dataset data;
  is_accepted([&] { find_dataset_v1(write_memory_file(input)); });
  if (!is_accepted([&] { data = find_dataset(write_memory_file(input)); })) return;
  check_invariant(data.size() > 0, "a data set is not empty");
  for (const Sample& sample : data.samples) {
    check_invariant(!sample.path.empty(), "a sample has a path");
    check_invariant(sample.source < std::ssize(data.sources) && sample.set < std::ssize(data.sets),
                    "a sample's source and set have names");
  }
}

void fuzz_path_list(std::string_view input, bool is_nul_separated) {
  std::istringstream list{std::string(input.substr(0, 256))};  // Each line costs a system call.
  is_accepted([&] {
    while (const std::optional<std::string> path = read_listed_path(list, is_nul_separated))
      check_invariant(!path->empty() && path->find('\0') == path->npos,
                      "a listed path is not empty and has no NUL");
  });
}

void fuzz_split_file(std::string_view input) {
  is_accepted([&] { parse_split_file({"split-0.tsv", std::string(input)}); });
  for (const std::string& name : find_split_file_names(input))
    check_invariant(!name.contains('/'), "a split file is beside its model");
  const SplitRow row{Split::train, true, 0, {1, 2}, escape_for_terminal(input.substr(0, 256))};
  const std::vector<SplitRow> rows = parse_split_file(serialize_split({&row, 1}));
  check_invariant(rows.size() == 1 && rows[0].path == row.path, "a split file round-trips");
}

void fuzz_csv_cell(std::string_view input) {
  const std::string_view text = input.substr(0, 256);
  std::vector<std::string> cells;
  const std::string table = "a,b\n" + escape_csv_cell(text, "") + ",end\n";
  CsvReader csv(table, {{"a"}, {"b"}}, has_image_extension);
  const auto read_cells = [&] {
    csv.read_rows([&] { cells = {std::string(csv.get_cell(0)), std::string(csv.get_cell(1))}; });
  };
  if (text.starts_with("\xef\xbb\xbf")) return;  // A byte-order mark is not part of a cell.
  if (!is_accepted(read_cells)) {
    check_invariant(text.contains(',') && text.find_first_of("\r\n") != text.npos,
                    "only a cell that resembles rows is rejected");
    return;
  }
  check_invariant(cells == std::vector<std::string>{std::string(trim_whitespace(text)), "end"},
                  "a cell round-trips");
}

}  // namespace

void fuzz_input(std::string_view input) {
  fuzz_dataset(input);
  fuzz_path_list(input, /*is_nul_separated=*/input.size() % 2 == 0);
  fuzz_split_file(input);
  fuzz_csv_cell(input);
}

}  // namespace patchcraft::fuzz
