// Expands path arguments to image files, lazily.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <istream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace patchcraft {

struct FoundFile {
  std::string path;
  std::string error = {};  // Not empty if the file is already known to be unreadable.
};

// Returns a hash that is equal for all paths to one inode. `status` is the result of stat(path), or
// zero-initialized if that failed.
uint64_t compute_file_id(const std::string& path, const struct stat& status);

// An argument that is not a directory is always returned. A directory is traversed depth first, in
// the byte order of its entries, skipping non-images. Symbolic links are followed unless they form
// a cycle. Memory holds only the entries of the open directories and one counter per directory
// link.
class ImageFinder {
 public:
  // The argument "-" stands for the paths in `list`; see read_listed_path.
  ImageFinder(std::vector<std::string> paths, std::istream& list, bool is_nul_separated = false,
              bool skips_cache_directories = true);

  std::optional<FoundFile> find_next();

  // The result of stat for the file that find_next() returned last.
  const struct stat& get_file_status() const { return status_; }

 private:
  struct OpenDirectory {
    std::string path;
    dev_t device;
    ino_t inode;
    std::vector<std::string> names;  // The unvisited entries, in reverse order.
  };

  std::optional<std::string> pop_argument_path();
  bool exceeds_link_limit(const std::string& path);
  std::optional<FoundFile> visit_path(const std::string& path, bool is_argument);

  std::vector<std::string> paths_;  // The remaining arguments, in reverse order.
  std::istream& list_;
  bool is_nul_separated_;
  bool skips_cache_directories_;
  std::vector<OpenDirectory> open_directories_;
  std::map<std::pair<dev_t, ino_t>, int> link_visit_counts_;  // Reset for each argument.
  bool directory_has_images_ = false;
  struct stat status_{};
};

// Calls `visit` for each image file below `root`, with its relative path and the result of
// compute_file_id. Returns a message for the user if pipes or devices were skipped. Throws if a
// directory cannot be read.
std::vector<std::string> for_each_image_file(
    const std::string& root, bool skips_cache_directories,
    const std::function<void(const std::string& path, uint64_t file_id)>& visit);

}  // namespace patchcraft
