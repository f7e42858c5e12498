// Results go to standard output, and notes to standard error.
#pragma once

#include <cerrno>
#include <cstdio>
#include <format>
#include <print>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/text.h"

namespace patchcraft::tools {

// Writes to standard output and flushes it. Throws on failure, so that a full disk is an error.
template <typename... Args>
void print_result(std::format_string<Args...> format, Args&&... args) {
  const std::string text = std::format(format, std::forward<Args>(args)...);
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the results");
  }
}

inline void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) std::print(stderr, "patchcraft: {}\n", note);
}

inline void print_skipped_file(const std::string& path, const std::string& reason) {
  std::print(stderr, "skipping {}: {}\n", escape_for_terminal(path), escape_for_terminal(reason));
}

}  // namespace patchcraft::tools
