#include <patchcraft/patchcraft.h>

#include <iostream>

int main(int argc, char** argv) {
  const patchcraft::Detector detector;
  const auto read_stdin = [] { return std::string(std::istreambuf_iterator(std::cin), {}); };
  const auto result =
      argc > 1 ? detector.detect_file(argv[1]) : detector.detect_buffer(read_stdin());
  if (result.logit) std::cout << *result.logit << " ";
  std::cout << name_of(result.verdict) << " " << result.reason << "\n";
  return result.verdict == patchcraft::Verdict::error ? 1 : 0;
}
