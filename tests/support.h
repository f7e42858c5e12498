// Helpers for all tests, which run in the repository's root directory. image_support.h and
// model_support.h have those that need data/ and patchcraft/.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "engine/tensor.h"

namespace patchcraft {
class Module;
}

namespace patchcraft::tests {

inline constexpr const char* kRandomWeights = "tests/fixtures/random_weights.safetensors";
inline constexpr const char* kRandomReference = "tests/fixtures/random_reference.safetensors";

// The released weights and public test images are not part of the repository.
bool has_external_test_data();
std::string get_external_data_path(const std::string& name);

template <typename T>
T pick_random(Random& random, std::initializer_list<T> values) {
  return values.begin()[random.sample_uniform_int(std::ssize(values))];
}

// Normally distributed, with mean 0.
Tensor make_random_tensor(const Shape& shape, Random& random, double stddev = 1);

// Initializes `module`, then randomizes its biases and BatchNorm parameters and statistics.
void randomize_module(Module& module, Random& random);

// max |actual - expected| / max |expected|. Infinite for non-finite values or unequal shapes.
double compute_relative_error(const Tensor& actual, const Tensor& expected);

bool is_bitwise_equal(const Tensor& a, const Tensor& b);

std::string read_text_file(const std::string& path);

// The message of the exception that `body` throws, or "no error".
std::string get_error_message(const std::function<void()>& body);

// CHECK(text == Containing{"part"}) prints `text` when it fails.
struct Containing {
  std::string substring;

  friend bool operator==(const std::string& text, const Containing& expected) {
    return text.contains(expected.substring);
  }
  friend std::ostream& operator<<(std::ostream& out, const Containing& expected) {
    return out << "..." << expected.substring << "...";
  }
};

// Overwrites one to three random bytes.
std::string mutate_bytes(std::string bytes, Random& random);

// Calls `body` once under each instruction set that this machine can run.
void for_each_instruction_set(const std::function<void()>& body);

// Within its scope each new tensor has guard bytes on both sides. Overwriting one fails the test.
class GuardedMemory {
 public:
  GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();
};

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Creates the parent directories, and returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;

 private:
  std::string path_;
};

}  // namespace patchcraft::tests
