#include "tests/support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>

#include "base/files.h"
#include "base/text.h"
#include "engine/memory_pool.h"
#include "kernels/simd/instruction_sets.h"
#include "layers/module.h"

namespace patchcraft::tests {

namespace fs = std::filesystem;

std::string get_external_data_path(const std::string& name) {
  const char* directory = std::getenv("PATCHCRAFT_TEST_DATA");
  return fs::path(directory != nullptr ? directory : "../shared") / name;
}

bool has_external_test_data() {
  return fs::exists(get_external_data_path("reference/RPTC.pth"));
}

Tensor make_random_tensor(const Shape& shape, Random& random, double stddev) {
  Tensor tensor = Tensor::uninitialized(shape);
  for (float& value : tensor.mutable_values<float>()) {
    value = static_cast<float>(stddev * random.sample_normal());
  }
  return tensor;
}

void randomize_module(Module& module, Random& random) {
  module.initialize(random);
  for (StateEntry& entry : module.list_state()) {
    if (entry.tensor.rank() != 1) continue;
    const double min_value = entry.name.ends_with("running_var") ? 0.5 : -1.5;
    for (float& value : entry.tensor.mutable_values<float>()) {
      value = static_cast<float>(random.sample_uniform(min_value, 1.5));
    }
  }
}

double compute_relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape() || !all_finite(actual) || !all_finite(expected)) {
    return std::numeric_limits<double>::infinity();
  }
  const std::vector<double> actual_values = to_vector(actual);
  const std::vector<double> expected_values = to_vector(expected);
  double difference = 0;
  double magnitude = 1e-30;
  for (size_t i = 0; i < actual_values.size(); ++i) {
    difference = std::max(difference, std::abs(actual_values[i] - expected_values[i]));
    magnitude = std::max(magnitude, std::abs(expected_values[i]));
  }
  return difference / magnitude;
}

bool is_bitwise_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::equal(a.bytes().begin(), a.bytes().end(), b.bytes().begin());
}

std::string read_text_file(const std::string& path) {
  return std::string(as_text(InputFile(path).read_all(size_t{1} << 30)));
}

std::string get_error_message(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

std::string mutate_bytes(std::string bytes, Random& random) {
  for (int64_t mutation_count = 1 + random.sample_uniform_int(3); mutation_count > 0;
       --mutation_count) {
    // Half of them near the start, where the headers are.
    const int64_t range = random.sample_uniform_int(2) == 0
                              ? std::min<int64_t>(200, std::ssize(bytes))
                              : std::ssize(bytes);
    bytes[random.sample_uniform_int(range)] = static_cast<char>(random.sample_uniform_int(256));
  }
  return bytes;
}

void for_each_instruction_set(const std::function<void()>& body) {
  const std::vector<std::string>& names = kernels::simd::get_instruction_sets();
  for (auto name = names.rbegin(); name != names.rend(); ++name) {  // The default is last.
    INFO("instruction set ", *name);
    kernels::simd::set_instruction_set(*name);
    body();
  }
}

GuardedMemory::GuardedMemory() {
  MemoryPool::get_instance().set_guards_enabled(true);
}

GuardedMemory::~GuardedMemory() {
  MemoryPool::get_instance().set_guards_enabled(false);
  CHECK(MemoryPool::get_instance().get_usage().overrun_count == 0);
}

TemporaryDirectory::TemporaryDirectory() : path_(fs::temp_directory_path() / "patchcraft-XXXXXX") {
  REQUIRE(mkdtemp(path_.data()) != nullptr);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TemporaryDirectory::write(const std::string& name, std::string_view bytes) const {
  std::string path = *this / name;
  fs::create_directories(fs::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace patchcraft::tests
