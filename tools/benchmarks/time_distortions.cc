// Prints the minimum time, in milliseconds, that each distortion of an image takes on one thread.
// compare_distortions.py compares it with Pillow and SciPy.

#include <algorithm>
#include <cmath>
#include <print>

#include "base/stopwatch.h"
#include "data/image/distortion_chain.h"
#include "data/image/distortions.h"

int main(int argc, char** argv) try {
  using namespace patchcraft;
  if (argc != 3) throw std::invalid_argument("usage: time_distortions IMAGE LIST");
  const Image image = remove_alpha(read_image(argv[1]).image);
  for (const DistortionChain& chain : parse_distortions(argv[2])) {
    double min_seconds = HUGE_VAL;
    for (int run = 0; run < 15; ++run) {
      const Stopwatch stopwatch;
      chain.apply(image);
      min_seconds = std::min(min_seconds, stopwatch.get_elapsed_seconds());
    }
    std::print("{} {:.3f}\n", chain.name(), 1000 * min_seconds);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
