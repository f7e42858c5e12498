#include "engine/tensor.h"

#include "engine/memory_pool.h"
#include "tests/support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("copies and reshapes of a tensor share its values, and conversions do not") {
  Tensor tensor = Tensor::from<float>({2, 2}, {1, 2, 3, 4});
  const Tensor flat = tensor.reshaped({4});
  const Tensor copy = tensor.to(DType::f32);
  const uint64_t version = flat.version();
  tensor.mutable_values<float>()[0] = 9;
  CHECK(to_vector(flat) == std::vector<double>{9, 2, 3, 4});
  CHECK(to_vector(copy) == std::vector<double>{1, 2, 3, 4});
  CHECK(flat.version() != version);
}

TEST_CASE("a tensor rejects a wrong dtype, size or device") {
  const Tensor tensor = Tensor::full({2, 3}, 1);
  CHECK(get_error_message([&] { tensor.values<double>(); }) == Containing{"f64, got one of f32"});
  CHECK(get_error_message([&] { tensor.reshaped({7}); }) == "cannot reshape [2, 3] to [7]");
  CHECK(get_error_message([] { Tensor::from<float>({3}, {1}); }) ==
        Containing{"expected 12 bytes"});
  CHECK(get_error_message([] { Tensor::uninitialized({-1}); }) == Containing{"invalid shape"});
  CHECK(get_error_message([] { Tensor::uninitialized({1 << 30, 1 << 30, 1 << 30}); }) ==
        Containing{"invalid shape"});
  CHECK(get_error_message([&] { tensor.data<float>(Device::cuda); }) ==
        Containing{"got one on cpu"});
  CHECK(get_error_message([&] { tensor.to(DType::bf16); }) == Containing{"only on the GPU"});
  CHECK(get_error_message([] { Tensor().bytes(); }) == Containing{"undefined"});
}

TEST_CASE("the pool reuses a freed buffer, and never one in use") {
  MemoryPool pool;
  std::shared_ptr<std::byte> first = pool.acquire(1000);
  const std::shared_ptr<std::byte> second = pool.acquire(1000);
  const void* address = first.get();
  CHECK(address != second.get());
  CHECK(reinterpret_cast<uintptr_t>(address) % 64 == 0);
  first.reset();
  CHECK(pool.get_usage().idle_bytes == 1000);
  CHECK(address == pool.acquire(1000).get());
}

TEST_CASE("the pool's guard regions detect writes before and after a buffer") {
  MemoryPool pool;
  pool.set_guards_enabled(true);
  for (const int index : {-1, 0, 99, 100}) pool.acquire(100).get()[index] = std::byte{0};
  CHECK(pool.get_usage().overrun_count == 2);
}

TEST_CASE("the pool's memory stays bounded under random allocation sizes") {
  MemoryPool pool;
  Random random(0);
  std::vector<std::shared_ptr<std::byte>> live_buffers(4);
  for (int i = 0; i < 2000; ++i) {
    live_buffers[random.sample_uniform_int(4)] = pool.acquire(random.sample_uniform_int(10'000));
    const MemoryPool::Usage usage = pool.get_usage();
    REQUIRE(usage.used_bytes + usage.idle_bytes <= 2 * usage.peak_used_bytes);
  }
  live_buffers.clear();
  CHECK(pool.get_usage().used_bytes == 0);
}

}  // namespace
}  // namespace patchcraft::tests
