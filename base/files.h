// File input and atomic file output. Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <expected>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/buffer.h"

namespace patchcraft {

// Calls `operation`, which processes one file of many. Returns its result, or the message of a
// std::runtime_error or std::bad_alloc. Other exceptions are not caused by the file, and propagate.
template <typename Operation>
auto catch_file_error(const Operation& operation)
    -> std::expected<std::invoke_result_t<Operation>, std::string> {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Operation>>) {
      operation();
      return {};
    } else {
      return operation();
    }
  } catch (const std::bad_alloc&) {
    return std::unexpected("out of memory");
  } catch (const std::runtime_error& error) {
    return std::unexpected(error.what());
  }
}

// Reads a file or a pipe on demand. Error messages omit the path, which the caller adds.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  // The file size in bytes, or 0 for a pipe.
  size_t size() const { return size_; }

  // The first `byte_count` bytes, or all of a shorter file. Valid until the next read.
  std::span<const uint8_t> read_prefix(size_t byte_count);

  // Throws if the size exceeds `max_size`; for a regular file, before reading it.
  std::span<const uint8_t> read_all(size_t max_size);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  size_t size_ = 0;
  Buffer bytes_;
  size_t read_count_ = 0;  // The number of valid bytes in `bytes_`.
};

// Throws std::runtime_error with the message "cannot write PATH: CAUSE".
[[noreturn]] void throw_write_error(const std::string& path, std::string_view cause);

// Returns `path` as an absolute path with symbolic links resolved. The target need not exist.
std::string resolve_path(const std::string& path);

// Throws unless a regular file can be created or replaced at `path`.
void check_writable(const std::string& path);

// The path that a streamed OutputFile for `path` writes to until commit().
std::string get_partial_path(const std::string& path);

// Replaces `path` atomically in commit(): after a failure or a signal, `path` is the complete old
// file or the complete new one. It keeps the old file's permissions and follows symbolic links.
class OutputFile {
 public:
  enum class Mode {
    // Writes a hidden file, which the destructor removes unless it is committed.
    temporary,
    // Writes get_partial_path(path), which remains after a failure. If `path` is a pipe or a
    // device, writes to it directly.
    streamed,
  };

  explicit OutputFile(std::string path, Mode mode = Mode::temporary);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  void commit();

 private:
  void check_system_call(bool succeeded) const;

  std::string path_;
  Mode mode_;
  std::string target_path_;
  std::string staging_path_;  // Empty for a pipe or device, and after commit().
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

// Writes and commits an OutputFile.
void write_file(const std::string& path, std::string_view bytes);

// Removes the temporary files that OutputFile leaves if its process is killed. No process may be
// writing in `directory`.
void remove_temporary_files(const std::string& directory);

// Creates the directory `path` and its missing parents.
void make_directories(const std::string& path);

}  // namespace patchcraft
