#include "patchcraft/training/run_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <format>
#include <fstream>
#include <set>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "data/dataset/split_record.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

// The split files that a model's provenance names. The provenance is in the safetensors header, so
// a prefix of the file is enough, and the file need not be a valid model.
std::vector<std::string> read_split_file_names(const fs::path& path) {
  constexpr size_t kMaxHeaderSize = size_t{4} << 20;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return {};
  const auto names = catch_file_error(
      [&] { return find_split_file_names(as_text(InputFile(path).read_prefix(kMaxHeaderSize))); });
  return names.value_or(std::vector<std::string>());
}

}  // namespace

RunDirectory::RunDirectory(std::string path) : path_(std::move(path)) {
  make_directories(path_);
  lock_descriptor_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Some network file systems have no locks; only a lock held by another run is an error.
  if (flock(lock_descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_descriptor_);
    throw std::runtime_error(std::format("another run is using {}", escape_for_terminal(path_)));
  }
  remove_temporary_files(path_);
}

RunDirectory::~RunDirectory() {
  close(lock_descriptor_);
}

std::string RunDirectory::get_path(const char* file_name) const {
  return fs::path(path_) / file_name;
}

bool RunDirectory::has_file(const char* file_name) const {
  return fs::exists(get_path(file_name));
}

bool RunDirectory::has_any_file() const {
  return std::ranges::any_of(kFileNames, [&](const char* name) { return has_file(name); });
}

void RunDirectory::save_file(const char* file_name, std::string_view bytes) {
  write_file(get_path(file_name), bytes);
  std::error_code ignored;
  if (const auto entry = removed_file_permissions_.extract(file_name))
    fs::permissions(get_path(file_name), entry.mapped(), ignored);
}

void RunDirectory::replace_run(std::string_view checkpoint_bytes) {
  std::set<std::string> unused_names;
  for (const char* file_name : {kModel, kCheckpoint})
    unused_names.insert_range(read_split_file_names(get_path(file_name)));
  save_file(kCheckpoint, checkpoint_bytes);
  for (const char* file_name : {kModel, kReport}) {
    // A symbolic link is kept, so that the new file is written to its target.
    const fs::file_status status = fs::symlink_status(get_path(file_name));
    if (!fs::is_regular_file(status)) continue;
    removed_file_permissions_[file_name] = status.permissions();
    fs::remove(get_path(file_name));
  }
  truncate_log(0);
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (unused_names.empty()) break;
    for (const std::string& name : read_split_file_names(entry.path())) unused_names.erase(name);
  }
  for (const std::string& name : unused_names) fs::remove(get_path(name.c_str()));
}

int64_t RunDirectory::truncate_log(int64_t line_count) const {
  std::ifstream lines(get_path(kLog));
  int64_t kept_count = 0;
  uintmax_t size = 0;
  for (std::string line; kept_count < line_count && std::getline(lines, line) && !lines.eof();
       ++kept_count)
    size += line.size() + 1;
  if (lines.is_open()) fs::resize_file(get_path(kLog), size);
  return kept_count;
}

void RunDirectory::append_to_log(std::string_view line) const {
  if (!(std::ofstream(get_path(kLog), std::ios::app) << line << std::endl))
    throw_write_error(get_path(kLog), std::generic_category().message(errno));
}

}  // namespace patchcraft
