// Tests that need the CUDA emulator: thread schedules, fault injection and unsupported hardware.
#include "tests/cuda/emulator/emulator.h"

#include <mma.h>

#include "engine/optimizers/adam.h"
#include "kernels/cuda/launch.cuh"
#include "layers/gradients.h"
#include "patchcraft/models/model.h"
#include "patchcraft/training/examples.h"
#include "tests/cuda/fused_case.h"

namespace patchcraft::tests {
namespace {

namespace cuda = kernels::cuda;
using cuda_emulator::statistics;
using cuda_emulator::ThreadOrder;

class ScopedSettings {
 public:
  explicit ScopedSettings(const cuda_emulator::Settings& settings) {
    cuda::synchronize();
    cuda_emulator::settings = settings;
  }
  ScopedSettings(const ScopedSettings&) = delete;
  ~ScopedSettings() { cuda_emulator::settings = {}; }
};

// Together these cases reach every barrier, each more than once per thread block.
const FusedCase kTraining{.image = {1, 17, 17, 16}, .channels = {16}};
const FusedCase kInference{
    .image = {1, 17, 17, 16}, .channels = {16}, .training = false, .has_pool = true};

Tensors compute_column_sums() {
  Random random(0);
  return {
      ops::adaptive_avg_pool2d({}, make_random_tensor({1, 16, 1, 3000}, random).to(Device::cuda), 1)
          .to(Device::cpu)};
}

Tensors run_all_barrier_kernels() {
  Tensors results = kTraining.run_on_gpu();
  results.push_back(kInference.run_on_gpu()[0]);
  results.push_back(compute_column_sums()[0]);
  return results;
}

bool matches_in_each_order(const Tensors& expected, cuda_emulator::Settings settings = {}) {
  for (const ThreadOrder order :
       {ThreadOrder::ascending, ThreadOrder::descending, ThreadOrder::shuffled}) {
    settings.order = order;
    const ScopedSettings scoped_settings(settings);
    if (!std::ranges::equal(run_all_barrier_kernels(), expected, is_bitwise_equal)) return false;
  }
  return true;
}

TEST_CASE("results are bitwise identical for any thread order, unless a barrier is skipped") {
  const Tensors expected = run_all_barrier_kernels();
  CHECK(matches_in_each_order(expected));
  const std::set<std::string> barriers = statistics.barriers;
  CHECK(barriers.size() == 10);
  for (const std::string& barrier : barriers) {
    INFO("without ", barrier);
    CHECK_FALSE(matches_in_each_order(expected, {.skipped_barrier = barrier}));
  }
}

TEST_CASE("a matrix load that is off by one row fails the comparison with Eigen") {
  for (const FusedCase& test_case : {kTraining, kInference}) {
    const Tensors expected = test_case.compute_expected();
    CHECK(test_case.compute_normalized_error(test_case.run_on_gpu(), expected) < 1);
    const ScopedSettings scoped_settings({.shifted_loads = true});
    CHECK(test_case.compute_normalized_error(test_case.run_on_gpu(), expected) > 5);
  }
}

TEST_CASE("uploads are correct for any interleaving of the streams, unless events are ignored") {
  const auto are_uploads_complete = [](const cuda_emulator::Settings& settings) {
    const ScopedSettings scoped_settings(settings);
    Tensor sum = Tensor::full({1}, 0, DType::f32, Device::cuda);
    for (int i = 1; i <= 50; ++i) sum = ops::add({}, sum, Tensor::full({1}, i).to(Device::cuda));
    return to_vector(sum)[0] == 1275;
  };
  CHECK(are_uploads_complete({}));
  CHECK(are_uploads_complete({.eager_uploads = true}));
  CHECK_FALSE(are_uploads_complete({.ignored_events = true}));
  CHECK_FALSE(are_uploads_complete({.eager_uploads = true, .ignored_events = true}));
}

TEST_CASE("a training step neither allocates nor synchronizes, and Adam is one launch") {
  for (const Backend& backend : {kGpuF32, kGpuBf16}) {
    const Model model({2, 2});
    Architecture& network = *model.network;
    Random random(0);
    network.initialize(random);
    network.move_to(Device::cuda);
    Adam adam;
    const auto run_step = [&] {
      const Tensor bytes = Tensor::full({2, 2, 2, 3}, 7, DType::u8).to(Device::cuda);
      const Batch batch{{bytes, bytes}, Tensor::full({2}, 1).to(Device::cuda)};
      const LossAndGradients pass = compute_loss_and_gradients(
          network, backend,
          [&](const Context& context) { return compute_loss(context, network, batch); });
      const int64_t launches = statistics.launch_count;
      adam.step(network.parameters(), pass.gradients);
      return statistics.launch_count - launches;
    };
    run_step();  // Adam's moments take buffers from the pool, so the second step allocates too.
    run_step();
    const cuda_emulator::Statistics before = statistics;
    CHECK(run_step() == 1);
    CHECK(statistics.allocation_count == before.allocation_count);
    CHECK(statistics.synchronization_count == before.synchronization_count);
    cuda::synchronize();
  }
}

TEST_CASE("an unsupported GPU or driver gives an error message with a remedy") {
  const std::pair<cuda_emulator::Settings, const char*> machines[] = {
      {{.device_status = cudaErrorInsufficientDriver}, "Install or update it"},
      {{.device_status = cudaErrorNoDevice}, "Check nvidia-smi"},
      {{.code_status = cudaErrorNoKernelImageForDevice}, "CUDA_ARCH=native"},
      {{.capability = 70}, "needs 7.5 or more"}};
  for (const auto& [machine, expected_message] : machines) {
    const ScopedSettings scoped_settings(machine);
    CHECK(get_error_message([] { check_backend(kGpuF32); }) == Containing{expected_message});
  }
}

TEST_CASE("compute capability 7.5, of the GPU or of the code, allows f32 and rejects bf16") {
  const std::pair<cuda_emulator::Settings, const char*> machines[] = {
      {{.capability = 75, .code_capability = 75}, "Use --precision f32"},
      {{.capability = 86, .code_capability = 75}, "CUDA_ARCH=native"}};
  for (const auto& [machine, expected_message] : machines) {
    const ScopedSettings scoped_settings(machine);
    CHECK_NOTHROW(check_backend(kGpuF32));
    CHECK(get_error_message([] { check_backend(kGpuBf16); }) == Containing{expected_message});
  }
}

TEST_CASE("two thread blocks of every kernel fit in 100 KB of shared memory") {
  statistics.max_shared_bytes = 0;
  for (const int64_t input_channels : {3, 16, 32, 64}) {
    for (const bool training : {false, true})
      FusedCase{{2, 3, 3, input_channels}, {64}, training, /*has_filters=*/input_channels == 3}
          .run_on_gpu();
  }
  CHECK(statistics.max_shared_bytes > 32 * 1024);
  CHECK(statistics.max_shared_bytes <= 49 * 1024);
}

TEST_CASE("a failed allocation frees idle buffers and retries before it throws") {
  constexpr size_t kSize = 3'000'000;
  cuda::allocate(kSize);
  const ScopedSettings scoped_settings({.memory_limit = statistics.memory_in_use});
  CHECK(cuda::allocate(kSize - 1) != nullptr);
  CHECK(get_error_message([] { cuda::allocate(1000 * kSize); }) ==
        Containing{"allocating 3000 MB: out of memory. Use a smaller --batch"});
}

void empty_kernel() {}

void divergent_barrier() {
  if (threadIdx.x > 0) __syncthreads();
}

void load_matrix(int offset, int per_lane) {
  nvcuda::wmma::operand_fragment<nvcuda::wmma::matrix_a, nvcuda::wmma::row_major> matrix;
  const auto* start = reinterpret_cast<const __nv_bfloat16*>(shared_memory);
  load_matrix_sync(matrix, start + offset + (threadIdx.x % 2 == 0 ? 0 : per_lane), 16);
}

TEST_CASE("the emulator rejects invalid launches, divergent barriers and invalid matrix loads") {
  const auto launch_and_get_error = [](auto... arguments) {
    return get_error_message([&] {
      cuda::launch(arguments...);
      cuda::synchronize();
    });
  };
  CHECK(launch_and_get_error(empty_kernel, 1, 1024, 48 * 1024) == "no error");
  CHECK(launch_and_get_error(empty_kernel, 1, 1025, 0) == Containing{"launching"});
  CHECK(launch_and_get_error(empty_kernel, 0, 32, 0) == Containing{"launching"});
  CHECK(launch_and_get_error(empty_kernel, dim3(1, 65536), 32, 0) == Containing{"launching"});
  CHECK(launch_and_get_error(empty_kernel, 1, 32, 48 * 1024 + 1) == Containing{"launching"});
  CHECK(launch_and_get_error(divergent_barrier, 1, 64, 0) == Containing{"diverge at a barrier"});
  CHECK(launch_and_get_error(load_matrix, 1, 32, 1024, 16, 0) == "no error");
  CHECK(launch_and_get_error(load_matrix, 1, 32, 1024, 8, 0) == Containing{"misaligned"});
  CHECK(launch_and_get_error(load_matrix, 1, 32, 1024, 272, 0) == Containing{"out of bounds"});
  CHECK(launch_and_get_error(load_matrix, 1, 32, 1024, 0, 16) ==
        Containing{"lanes of a warp differ"});
}

}  // namespace
}  // namespace patchcraft::tests
