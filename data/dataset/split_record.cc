#include "data/dataset/split_record.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <format>
#include <fstream>
#include <ranges>
#include <stdexcept>

#include "base/files.h"
#include "base/text.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeader = "split\tlabel\tsource\tcontent_hash\tstatus_hash\tpath\n";
constexpr std::string_view kNamePrefix = "split-";
constexpr std::string_view kNameSuffix = ".tsv";
constexpr size_t kHashDigitCount = 16;

// Hashes the fields that determine a run's result, so neither paths nor timestamps.
std::string compute_file_name(std::span<const SplitRow> rows) {
  uint64_t hash = 0;
  for (const SplitRow& row : rows) {
    const std::array<uint64_t, 4> fields = {std::to_underlying(row.split), row.generated,
                                            static_cast<uint64_t>(row.source),
                                            row.digest.content_hash};
    hash = XXH3_64bits_withSeed(fields.data(), sizeof(fields), hash);
  }
  return std::format("{}{:016x}{}", kNamePrefix, hash, kNameSuffix);
}

// A malformed number is read as 0. parse_split_file then finds that the hash of the rows differs
// from the file name.
SplitRow parse_row(std::string_view line) {
  const auto consume_field = [&] {
    const std::string_view field = line.substr(0, line.find('\t'));
    line.remove_prefix(std::min(field.size() + 1, line.size()));
    return field;
  };
  const auto consume_number = [&](int base) {
    const std::string_view field = consume_field();
    uint64_t number = 0;
    std::from_chars(field.data(), field.data() + field.size(), number, base);
    return number;
  };
  const std::string_view name = consume_field();
  const Split split = name == "train" ? Split::train
                      : name == "val" ? Split::validation
                                      : Split::test;
  constexpr uint64_t kMaxSource = 1 << 26;
  return {split,
          consume_number(10) == 1,
          static_cast<int32_t>(std::min(consume_number(10), kMaxSource)),
          {consume_number(16), consume_number(16)},
          std::string(line.substr(0, line.find('\r')))};
}

std::string read_text_if_present(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  const auto text = catch_file_error(
      [&] { return std::string(as_text(InputFile(path).read_all(size_t{16} << 30))); });
  if (text) return *text;
  throw std::runtime_error(
      std::format("cannot read {}: {}", escape_for_terminal(path.string()), text.error()));
}

uint64_t hash_file_content(const std::string& path) {
  thread_local std::vector<char> chunk(size_t{1} << 18);
  std::ifstream file(path, std::ios::binary);
  uint64_t hash = 0;
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0)
    hash = XXH3_64bits_withSeed(chunk.data(), file.gcount(), hash);
  return file.bad() ? 0 : hash;
}

}  // namespace

void append_rows(const Dataset& dataset, Split split, std::vector<SplitRow>& rows) {
  for (const Sample& sample : dataset.samples)
    rows.push_back(
        {split, sample.generated, sample.source, sample.digest, escape_for_terminal(sample.path)});
}

SplitFile serialize_split(std::span<const SplitRow> rows) {
  SplitFile file{compute_file_name(rows), std::string(kHeader)};
  for (const SplitRow& row : rows) {
    std::format_to(std::back_inserter(file.text), "{}\t{:d}\t{}\t{:016x}\t{:016x}\t{}\n",
                   get_split_name(row.split), row.generated, row.source, row.digest.content_hash,
                   row.digest.status_hash, row.path);
  }
  return file;
}

std::vector<SplitRow> parse_split_file(const SplitFile& file) {
  std::vector<SplitRow> rows;
  for (const auto line : file.text | std::views::split('\n') | std::views::drop(1)) {
    if (!line.empty()) rows.push_back(parse_row(std::string_view(line)));
  }
  if (!file.text.empty() && compute_file_name(rows) != file.name)
    throw std::runtime_error(
        std::format("{}, in the model's directory, is damaged or edited", file.name));
  return rows;
}

std::vector<std::string> find_split_file_names(std::string_view provenance) {
  std::vector<std::string> names;
  for (size_t offset = 0; (offset = provenance.find(kNamePrefix, offset)) != provenance.npos;) {
    const std::string_view rest = provenance.substr(offset += kNamePrefix.size());
    if (rest.find_first_not_of("0123456789abcdef") == kHashDigitCount &&
        rest.substr(kHashDigitCount).starts_with(kNameSuffix))
      names.push_back(
          std::format("{}{}{}", kNamePrefix, rest.substr(0, kHashDigitCount), kNameSuffix));
  }
  return names;
}

std::vector<SplitFile> read_split_files(std::string_view provenance,
                                        const std::string& model_path) {
  std::vector<SplitFile> files;
  for (const std::string& name : find_split_file_names(provenance)) {
    std::string text = read_text_if_present(fs::path(model_path).replace_filename(name));
    std::error_code ignored;
    if (text.empty() && fs::is_symlink(model_path, ignored))
      text = read_text_if_present(fs::canonical(model_path, ignored).replace_filename(name));
    files.push_back({name, std::move(text)});
  }
  return files;
}

void write_split_files(std::span<const SplitFile> files, const std::string& model_path) {
  for (const SplitFile& file : files) {
    const fs::path path = fs::path(model_path).replace_filename(file.name);
    if (!file.text.empty() && read_text_if_present(path) != file.text) write_file(path, file.text);
  }
}

SplitHistory::SplitHistory(std::span<const SplitFile> files) {
  for (const SplitFile& file : files) {
    add_rows(parse_split_file(file));
    if (!file.text.empty()) continue;
    warnings.push_back(std::format(
        "WARNING: {} is not in the model's directory, so its training images cannot be recognized",
        file.name));
  }
}

void SplitHistory::add_rows(std::span<const SplitRow> rows) {
  for (const SplitRow& row : rows) {
    if (row.digest.content_hash == 0) continue;
    Split& split = splits_.try_emplace(row.digest.content_hash, row.split).first->second;
    split = std::min(split, row.split);
    content_hashes_[row.digest.status_hash] = row.digest.content_hash;
  }
}

Split SplitHistory::get_split(const Sample& sample) const {
  const auto entry = splits_.find(sample.digest.content_hash);
  return entry == splits_.end() ? Split::unmarked : entry->second;
}

FileDigest SplitHistory::compute_digest(const Dataset& dataset, int64_t index) const {
  const std::string path = dataset.get_path(index);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  // As in Git's index. A program can restore the modification time, but not the change time.
  const std::array<int64_t, 6> fields = {static_cast<int64_t>(status.st_ino),
                                         status.st_size,
                                         status.st_mtim.tv_sec,
                                         status.st_mtim.tv_nsec,
                                         status.st_ctim.tv_sec,
                                         status.st_ctim.tv_nsec};
  const std::string& relative_path = dataset.samples[index].path;
  const uint64_t status_hash = XXH3_64bits_withSeed(
      fields.data(), sizeof(fields), XXH3_64bits(relative_path.data(), relative_path.size()));
  const auto entry = content_hashes_.find(status_hash);
  return {entry == content_hashes_.end() ? hash_file_content(path) : entry->second, status_hash};
}

}  // namespace patchcraft
