// A split file records the content hashes of the images that a model was trained and validated on.
// It is stored in the model's directory and named after a hash of its rows. The model's provenance,
// the text that describes its training runs, contains that name.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/dataset/dataset.h"

namespace patchcraft {

struct SplitRow {
  Split split;  // Split::test is any image that is neither trained nor validated on.
  bool generated;
  int32_t source;
  FileDigest digest;
  std::string path;  // The result of escape_for_terminal.
};

// Appends a row for each sample of `dataset`.
void append_rows(const Dataset& dataset, Split split, std::vector<SplitRow>& rows);

struct SplitFile {
  std::string name;
  std::string text = {};  // Empty if the file is missing.
};

SplitFile serialize_split(std::span<const SplitRow> rows);

// Throws std::runtime_error unless the rows match `file.name`. A missing file has no rows.
std::vector<SplitRow> parse_split_file(const SplitFile& file);

// The names of split files in a model's `provenance`, from the oldest to the newest.
std::vector<std::string> find_split_file_names(std::string_view provenance);

// Reads or writes the split files in the directory of `model_path`.
std::vector<SplitFile> read_split_files(std::string_view provenance, const std::string& model_path);
void write_split_files(std::span<const SplitFile> files, const std::string& model_path);

// The splits of images in all of a model's training runs, by content hash.
class SplitHistory {
 public:
  SplitHistory() = default;
  explicit SplitHistory(std::span<const SplitFile> files);

  void add_rows(std::span<const SplitRow> rows);
  bool is_empty() const { return splits_.empty(); }

  // Split::train if any run trained on the image, and Split::unmarked if none recorded it.
  Split get_split(const Sample& sample) const;

  // Hashes the file, unless a row has its current `status_hash` and so provides the content hash.
  FileDigest compute_digest(const Dataset& dataset, int64_t index) const;

  // One for each missing split file.
  std::vector<std::string> warnings;

 private:
  std::unordered_map<uint64_t, Split> splits_;             // By content hash.
  std::unordered_map<uint64_t, uint64_t> content_hashes_;  // By status hash.
};

}  // namespace patchcraft
