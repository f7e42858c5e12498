// Helpers and the entry point for all fuzz targets.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/text.h"

namespace patchcraft::fuzz {

// Each target defines this.
void fuzz_input(std::string_view input);

inline void check_invariant(bool condition, const char* invariant) {
  if (condition) return;
  std::fprintf(stderr, "violated invariant: %s\n", invariant);
  std::abort();
}

// Returns the path of an in-memory file, which contains `bytes` until the next call.
inline std::string write_memory_file(std::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  check_invariant(pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes) &&
                      ftruncate(kFile, std::ssize(bytes)) == 0,
                  "the input can be written");
  return "/proc/self/fd/" + std::to_string(kFile);
}

// Whether `read` succeeds. It may throw only an Error, with no control character in the message.
template <typename Error = std::runtime_error>
bool is_accepted(const auto& read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    for (const unsigned char c : message)
      check_invariant(c >= ' ', "a message has no control character");
    return false;
  }
}

}  // namespace patchcraft::fuzz

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  patchcraft::fuzz::fuzz_input(patchcraft::as_text({bytes, size}));
  return 0;
}
