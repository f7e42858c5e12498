// Runs the program with limits on memory and CPU time.
#pragma once

#include <dlfcn.h>

#include "tests/tools/cli_fixture.h"

namespace patchcraft::tests {

// A sanitizer reserves terabytes of address space, and cuBLAS is itself larger than the limit.
inline bool can_limit_memory() {
  return dlsym(RTLD_DEFAULT, "__asan_init") == nullptr &&
         dlsym(RTLD_DEFAULT, "__tsan_init") == nullptr &&
         dlsym(RTLD_DEFAULT, "cublasCreate_v2") == nullptr;
}

// With 256 MB of address space, and 20 s of CPU time, so that a hang fails.
inline ProcessResult run_with_rlimits(const CliFixture& fixture, const std::string& arguments) {
  const std::string memory_limit = can_limit_memory() ? "ulimit -v 262144; " : "";
  return fixture.run_shell(memory_limit + "ulimit -t 20; ./patchcraft " + arguments);
}

}  // namespace patchcraft::tests
