// A shared object around the installed library, for install_test.sh.
#include <patchcraft/patchcraft.h>

#include <cstdio>
#include <stdexcept>

namespace {

// It is constructed before any of the library's own globals.
const patchcraft::Detector kDetector;

}  // namespace

extern "C" void print_logit(const char* path) {
  std::printf("%g\n", kDetector.detect_file(path).logit.value());
  try {  // The library's private C++ runtime throws, and this program's runtime catches.
    patchcraft::Detector::with_model("absent.pth");
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
}
