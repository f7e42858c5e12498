#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <format>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/text.h"

namespace patchcraft {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_last_error() {
  throw std::runtime_error(std::generic_category().message(errno));
}

// Best effort: only root can change the owner, and some file systems store no permissions.
void copy_permissions(const std::string& source_path, int descriptor) {
  struct stat status{};
  if (stat(source_path.c_str(), &status) != 0) return;
  if (fchown(descriptor, status.st_uid, status.st_gid) != 0)
    std::ignore = fchown(descriptor, static_cast<uid_t>(-1), status.st_gid);
  constexpr const char* kAclName = "system.posix_acl_access";
  std::array<char, 4096> acl{};
  const ssize_t acl_size = getxattr(source_path.c_str(), kAclName, acl.data(), acl.size());
  if (acl_size > 0) fsetxattr(descriptor, kAclName, acl.data(), acl_size, 0);
  fchmod(descriptor, status.st_mode & ACCESSPERMS);
}

}  // namespace

InputFile::InputFile(const std::string& path) : file_(std::fopen(path.c_str(), "rb"), std::fclose) {
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) throw_last_error();
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
}

std::span<const uint8_t> InputFile::read_prefix(size_t byte_count) {
  if (byte_count > bytes_.size()) {
    Buffer grown_buffer(byte_count);
    std::copy_n(bytes_.data(), read_count_, grown_buffer.data());
    bytes_ = std::move(grown_buffer);
    read_count_ +=
        std::fread(bytes_.data() + read_count_, 1, byte_count - read_count_, file_.get());
    if (std::ferror(file_.get()) != 0) throw_last_error();
  }
  return {bytes_.data(), std::min(byte_count, read_count_)};
}

std::span<const uint8_t> InputFile::read_all(size_t max_size) {
  // A regular file takes one read. For a pipe, the buffer doubles until the input ends.
  for (size_t expected_size = size_; expected_size <= max_size;) {
    if (read_prefix(expected_size + 1).size() <= expected_size) return {bytes_.data(), read_count_};
    if (expected_size == max_size) break;
    expected_size = std::min(2 * expected_size + 4096, max_size);
  }
  throw std::runtime_error(std::format("the file is larger than the limit of {} bytes", max_size));
}

void throw_write_error(const std::string& path, std::string_view cause) {
  throw std::runtime_error(std::format("cannot write {}: {}", escape_for_terminal(path), cause));
}

std::string resolve_path(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  // weakly_canonical stops at a dangling link, and fails on a loop.
  for (std::error_code ignored; !error && fs::is_symlink(target, ignored);)
    target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target), error);
  if (error) throw_write_error(path, error.message());
  return target;
}

void check_writable(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) throw_write_error(path, "it is a directory");
    if (!S_ISREG(status.st_mode)) throw_write_error(path, "it is not a regular file");
    // access() alone would let root replace a read-only file.
    if ((status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0 || access(path.c_str(), W_OK) != 0)
      throw_write_error(path, "it is write-protected");
  }
  const fs::path directory = fs::path(resolve_path(path)).parent_path();
  if (!fs::is_directory(directory)) throw_write_error(path, "its directory does not exist");
  if (access(directory.c_str(), W_OK) != 0)
    throw_write_error(path, "its directory is not writable");
}

std::string get_partial_path(const std::string& path) {
  std::error_code ignored;
  return (fs::is_symlink(path, ignored) ? resolve_path(path) : path) + ".partial";
}

OutputFile::OutputFile(std::string path, Mode mode) : path_(std::move(path)), mode_(mode) {
  std::error_code ignored;
  if (mode == Mode::streamed && fs::is_other(path_, ignored)) {
    file_.reset(std::fopen(path_.c_str(), "wbe"));
    check_system_call(file_ != nullptr);
    return;
  }
  check_writable(path_);
  target_path_ = resolve_path(path_);
  std::random_device random;
  const std::string temporary_name = std::format(".patchcraft-{}-{}.tmp", random(), random());
  staging_path_ = mode == Mode::streamed
                      ? get_partial_path(path_)
                      : fs::path(target_path_).replace_filename(temporary_name).string();
  const int descriptor =
      open(staging_path_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
  check_system_call(descriptor >= 0);
  file_.reset(fdopen(descriptor, "wb"));
  check_system_call(file_ != nullptr);
  // Another writer holds the lock, or has renamed the file since it was opened here. Some network
  // file systems have no locks, so other errors of flock are ignored.
  if ((flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
      !fs::exists(staging_path_)) {
    throw_write_error(path_, "another process is writing it");
  }
  check_system_call(ftruncate(descriptor, 0) == 0);
  copy_permissions(target_path_, descriptor);
}

OutputFile::~OutputFile() {
  if (mode_ == Mode::temporary && !staging_path_.empty()) unlink(staging_path_.c_str());
}

void OutputFile::append(std::string_view bytes) {
  check_system_call(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() &&
                    std::fflush(file_.get()) == 0);
}

void OutputFile::commit() {
  if (staging_path_.empty()) return;
  check_system_call(fsync(fileno(file_.get())) == 0 &&
                    std::rename(staging_path_.c_str(), target_path_.c_str()) == 0);
  staging_path_.clear();
}

void OutputFile::check_system_call(bool succeeded) const {
  if (!succeeded) throw_write_error(path_, std::generic_category().message(errno));
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void remove_temporary_files(const std::string& directory) {
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".patchcraft-") && name.ends_with(".tmp")) fs::remove(entry.path());
  }
}

void make_directories(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw_write_error(path, error.message());
}

}  // namespace patchcraft
