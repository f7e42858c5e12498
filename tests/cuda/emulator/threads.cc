// Emulates the threads of a block as fibers: each has a stack and runs until it reaches a barrier.
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "base/random.h"
#include "tests/cuda/emulator/emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(128) unsigned char shared_memory[cuda_emulator::kMaxSharedMemoryBytes];

namespace cuda_emulator {
namespace {

constexpr int kLanes = 32;

struct Context {
  ucontext_t registers;
  const void* stack = nullptr;
  size_t stack_size = 0;
};

// ASan must be notified of each stack switch.
void finish_switch([[maybe_unused]] void* saved, [[maybe_unused]] Context& previous) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &previous.stack, &previous.stack_size);
#endif
}

// Returns when `to` switches back. Equivalent to swapcontext, for which ASan prints a warning.
void switch_context(Context& from, Context& to) {
  volatile bool has_resumed = false;
  void* saved = nullptr;
  getcontext(&from.registers);
  if (has_resumed) return finish_switch(saved, to);
  has_resumed = true;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&saved, to.stack, to.stack_size);
#endif
  setcontext(&to.registers);
}

enum class WaitState { running, for_warp, for_block, finished };

struct Thread {
  Thread();

  static constexpr size_t kStackSize = size_t{64} << 10;
  std::unique_ptr<std::byte[]> stack{new std::byte[kStackSize]};
  Context context;

  WaitState wait_state = WaitState::running;
  const char* file = nullptr;  // The barrier's location; null in a shuffle.
  int line = 0;
  uintptr_t collective_hash = 0;  // Of all collective calls so far.
  int shuffle_count = 0;
  std::array<float, 2> shuffle_values =
      {};  // Double-buffered, so that no lane overwrites an unread value.
};

Context scheduler;
auto& threads = *new std::vector<std::unique_ptr<Thread>>;
const std::function<void()>* kernel = nullptr;
int current_thread = 0;
size_t shared_bytes = 0;

void suspend_thread(WaitState wait_state, const char* file, int line) {
  Thread& thread = *threads[current_thread];
  thread.wait_state = wait_state;
  thread.file = file;
  thread.line = line;
  switch_context(thread.context, scheduler);
}

// A fiber is reused for successive thread blocks.
void thread_main() {
  finish_switch(nullptr, scheduler);
  while (true) {
    (*kernel)();
    suspend_thread(WaitState::finished, nullptr, 0);
  }
}

Thread::Thread() {
  ASAN_UNPOISON_MEMORY_REGION(stack.get(), kStackSize);
  context.stack = stack.get();
  context.stack_size = kStackSize;
  getcontext(&context.registers);
  context.registers.uc_stack = {stack.get(), 0, kStackSize};
  makecontext(&context.registers, thread_main, 0);
}

std::string format_location(const char* file, int line) {
  return std::string(file) + ":" + std::to_string(line);
}

void wait_at_barrier(WaitState wait_state, const char* file, int line) {
  if (settings.skipped_barrier.empty() || settings.skipped_barrier != format_location(file, line))
    suspend_thread(wait_state, file, line);
}

std::vector<int> make_schedule(int count) {
  static patchcraft::Random random(0);
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (settings.order == ThreadOrder::descending) std::reverse(order.begin(), order.end());
  for (int i = 1; settings.order == ThreadOrder::shuffled && i < count; ++i)
    std::swap(order[i], order[random.sample_uniform_int(i + 1)]);
  return order;
}

// Whether threads [first, end) all wait at the same barrier.
bool check_convergence(int first, int end) {
  const Thread& leader = *threads[first];
  for (int i = first; i < end; ++i) {
    if (threads[i]->wait_state != leader.wait_state || threads[i]->line != leader.line) {
      report_error("the threads of a warp or block diverge at a barrier");
      return false;
    }
  }
  if (leader.file != nullptr) statistics.barriers.insert(format_location(leader.file, leader.line));
  return true;
}

// Runs a warp until it finishes or reaches __syncthreads. Returns false on error, as does
// run_block.
bool run_warp(int first, int end) {
  do {
    for (const int lane : make_schedule(end - first)) {
      current_thread = first + lane;
      threadIdx = dim3(current_thread % blockDim.x, current_thread / blockDim.x % blockDim.y,
                       current_thread / blockDim.x / blockDim.y);
      switch_context(scheduler, threads[current_thread]->context);
    }
    for (int i = first; i < end; ++i) {
      if (threads[i]->collective_hash == threads[first]->collective_hash) continue;
      report_error("the lanes of a warp differ in a matrix call or a shuffle");
      return false;
    }
    if (!check_convergence(first, end)) return false;
  } while (threads[first]->wait_state == WaitState::for_warp);
  return true;
}

bool run_block(int count) {
  while (std::ssize(threads) < count) threads.push_back(std::make_unique<Thread>());
  for (int i = 0; i < count; ++i) threads[i]->collective_hash = threads[i]->shuffle_count = 0;
  std::memset(shared_memory, 0xff, shared_bytes);  // NaNs.
  do {
    for (const int warp : make_schedule((count + kLanes - 1) / kLanes)) {
      if (!run_warp(warp * kLanes, std::min(count, (warp + 1) * kLanes))) return false;
    }
    if (!check_convergence(0, count)) return false;
  } while (threads[0]->wait_state == WaitState::for_block);
  return true;
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread_body) {
  kernel = &thread_body;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  shared_bytes = config.dynamicSmemBytes;
  ASAN_POISON_MEMORY_REGION(shared_memory + shared_bytes, kMaxSharedMemoryBytes - shared_bytes);
  for (const int block : make_schedule(gridDim.x * gridDim.y * gridDim.z)) {
    blockIdx =
        dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
    if (run_block(blockDim.x * blockDim.y * blockDim.z)) continue;
    threads.clear();  // The fibers are suspended inside the kernel.
    break;
  }
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, kMaxSharedMemoryBytes);
}

bool is_shared_memory(const void* address, size_t size) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_memory);
  return offset <= shared_bytes && size <= shared_bytes - offset;
}

int record_collective_call(uintptr_t arguments) {
  uintptr_t& hash = threads[current_thread]->collective_hash;
  hash = (hash + arguments + 1) * 0x100000001b3;
  return current_thread % kLanes;
}

}  // namespace cuda_emulator

void __syncthreads(const char* file, int line) {
  cuda_emulator::wait_at_barrier(cuda_emulator::WaitState::for_block, file, line);
}

void __syncwarp(const char* file, int line) {
  cuda_emulator::wait_at_barrier(cuda_emulator::WaitState::for_warp, file, line);
}

float __shfl_xor_sync(unsigned lanes, float value, int distance) {
  using cuda_emulator::current_thread;
  using cuda_emulator::threads;
  if (lanes != 0xffffffff) cuda_emulator::report_error("only whole warps can shuffle");
  cuda_emulator::record_collective_call(distance);
  const int slot = threads[current_thread]->shuffle_count++ % 2;
  threads[current_thread]->shuffle_values.at(slot) = value;
  cuda_emulator::suspend_thread(cuda_emulator::WaitState::for_warp, nullptr, 0);
  return threads.at(current_thread ^ distance)->shuffle_values.at(slot);
}
