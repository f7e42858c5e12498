#include "data/dataset/image_finder.h"

#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <format>
#include <sstream>
#include <stdexcept>

#include "base/files.h"
#include "base/text.h"
#include "data/dataset/label_names.h"
#include "data/dataset/path_list.h"
#include "data/image/signatures.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

// A file in a directory is an image if its extension or its signature says so.
std::optional<FoundFile> match_image_file(const std::string& path, bool is_regular_file) {
  if (has_image_extension(path))
    return FoundFile{path, is_regular_file ? "" : "not a regular file"};
  if (!is_regular_file) return std::nullopt;  // Opening a pipe could block forever.
  try {
    if (identify_format(InputFile(path).read_prefix(kSignatureSize)).empty()) return std::nullopt;
    return FoundFile{path};
  } catch (const std::runtime_error& error) {
    return FoundFile{path, error.what()};
  }
}

}  // namespace

uint64_t compute_file_id(const std::string& path, const struct stat& status) {
  if (status.st_ino == 0) return XXH64(path.data(), path.size(), 0);
  // The size and the time guard against network file systems whose inode numbers are not unique.
  const uint64_t fields[] = {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size),
                             static_cast<uint64_t>(status.st_mtim.tv_nsec)};
  return XXH64(fields, sizeof(fields), 0);
}

ImageFinder::ImageFinder(std::vector<std::string> paths, std::istream& list, bool is_nul_separated,
                         bool skips_cache_directories)
    : paths_(std::move(paths)),
      list_(list),
      is_nul_separated_(is_nul_separated),
      skips_cache_directories_(skips_cache_directories) {
  std::ranges::reverse(paths_);
}

std::optional<FoundFile> ImageFinder::find_next() {
  while (true) {
    std::optional<FoundFile> found;
    if (open_directories_.empty()) {
      const std::optional<std::string> path = pop_argument_path();
      if (!path) return std::nullopt;
      directory_has_images_ = false;
      link_visit_counts_.clear();
      found = visit_path(*path, /*is_argument=*/true);
    } else if (OpenDirectory& directory = open_directories_.back(); !directory.names.empty()) {
      const std::string path =
          directory.path + (directory.path.ends_with('/') ? "" : "/") + directory.names.back();
      directory.names.pop_back();
      found = visit_path(path, /*is_argument=*/false);
    } else {
      if (open_directories_.size() == 1 && !directory_has_images_)
        found = FoundFile{directory.path, "the directory has no images"};
      open_directories_.pop_back();
    }
    if (found) {
      directory_has_images_ = true;
      return found;
    }
  }
}

std::optional<std::string> ImageFinder::pop_argument_path() {
  for (; !paths_.empty() && paths_.back() == "-"; paths_.pop_back()) {
    if (std::optional<std::string> path = read_listed_path(list_, is_nul_separated_)) return path;
  }
  if (paths_.empty()) return std::nullopt;
  std::string path = std::move(paths_.back());
  paths_.pop_back();
  return path;
}

// Several links may point to one directory, so repeated visits are allowed. They are limited
// because 30 linked directories can form a billion paths without a cycle.
bool ImageFinder::exceeds_link_limit(const std::string& path) {
  constexpr int kMaxLinkVisitCount = 100;
  struct stat link_status{};
  return lstat(path.c_str(), &link_status) == 0 && S_ISLNK(link_status.st_mode) &&
         ++link_visit_counts_[{link_status.st_dev, link_status.st_ino}] > kMaxLinkVisitCount;
}

std::optional<FoundFile> ImageFinder::visit_path(const std::string& path, bool is_argument) {
  struct stat& status = status_ = {};
  if (stat(path.c_str(), &status) != 0) {
    const int error_number = errno;
    const bool is_dangling_link = error_number == ENOENT || error_number == ELOOP;
    if (!is_argument && is_dangling_link && !has_image_extension(path)) return std::nullopt;
    return FoundFile{path, std::generic_category().message(error_number)};
  }
  if (!S_ISDIR(status.st_mode))
    return is_argument ? FoundFile{path} : match_image_file(path, S_ISREG(status.st_mode));

  if (!is_argument && skips_cache_directories_ &&
      is_cache_directory(fs::path(path).filename().string()))
    return std::nullopt;
  for (const OpenDirectory& ancestor : open_directories_) {
    if (ancestor.device == status.st_dev && ancestor.inode == status.st_ino) return std::nullopt;
  }
  if (exceeds_link_limit(path)) {
    open_directories_.clear();
    return FoundFile{path, "too many paths lead through this symbolic link; the search is stopped"};
  }
  OpenDirectory directory{path, status.st_dev, status.st_ino, {}};
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    std::string name = entry->path().filename();
    // macOS stores the metadata of "photo.jpg" in "._photo.jpg".
    if (!name.starts_with("._")) directory.names.push_back(std::move(name));
  }
  if (error) return FoundFile{path, error.message()};
  std::ranges::sort(directory.names, std::greater<>());
  open_directories_.push_back(std::move(directory));
  return std::nullopt;
}

std::vector<std::string> for_each_image_file(
    const std::string& root, bool skips_cache_directories,
    const std::function<void(const std::string& path, uint64_t file_id)>& visit) {
  const std::string prefix = fs::path(root) / "";
  std::istringstream empty_list;
  ImageFinder finder({prefix}, empty_list, /*is_nul_separated=*/false, skips_cache_directories);
  std::vector<std::string> special_files;
  while (const std::optional<FoundFile> file = finder.find_next()) {
    if (file->path.size() <= prefix.size()) throw std::runtime_error(file->error);
    const std::string path = file->path.substr(prefix.size());
    const struct stat& status = finder.get_file_status();
    if (S_ISDIR(status.st_mode))
      throw std::runtime_error(std::format("{}: {}", escape_for_terminal(path), file->error));
    if (status.st_mode == 0 || S_ISREG(status.st_mode)) {
      visit(path, compute_file_id(file->path, status));
    } else {
      special_files.push_back(escape_for_terminal(path));
    }
  }
  if (special_files.empty()) return {};
  return {std::format("left out {} pipes or devices, such as {}", special_files.size(),
                      special_files.front())};
}

}  // namespace patchcraft
