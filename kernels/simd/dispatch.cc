// Run-time dispatch with Highway. foreach_target.h includes this file once per instruction set,
// each time with a different HWY_NAMESPACE, which is why the *-inl.h files have no include guard.
// The HWY_ONCE section is compiled once and selects one of the resulting dispatch tables.

#include <algorithm>
#include <cstddef>
#include <format>
#include <ranges>
#include <stdexcept>

#include "kernels/simd/dispatch.h"
#include "kernels/simd/instruction_sets.h"

// The kernels store vectors in arrays, which is impossible for scalable vectors (SVE, RVV).
// HWY_AVX3 - 1 is the mask of the x86 targets newer than baseline AVX-512.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | (HWY_AVX3 - 1))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dispatch.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Arrays of vectors stay in registers only if their loops are unrolled early. With an explicit
// count, clang unrolls too late.
#ifdef __clang__
#define PATCHCRAFT_UNROLL _Pragma("unroll")
#else
#define PATCHCRAFT_UNROLL _Pragma("GCC unroll 16")
#endif
#define PATCHCRAFT_UNROLL_BY_4 _Pragma("GCC unroll 4")

HWY_BEFORE_NAMESPACE();
// clang-format off
#include "kernels/simd/vector-inl.h"
#include "kernels/simd/transforms-inl.h"
#include "kernels/simd/prefetcher-inl.h"
#include "kernels/simd/matmul-inl.h"
#include "kernels/simd/tile_io-inl.h"
#include "kernels/simd/winograd_2d-inl.h"
#include "kernels/simd/winograd_1d-inl.h"
#include "kernels/simd/tile_row-inl.h"
#include "kernels/simd/row_ops-inl.h"
// clang-format on
HWY_AFTER_NAMESPACE();

namespace patchcraft::kernels::simd::HWY_NAMESPACE {
constexpr DispatchTable kDispatchTable = {convolve_tile_rows, convolve_tile_rows_backward,
                                          convolve_border,    convolve_border_backward,
                                          pool_row,           unpool_row,
                                          activate_row,       replace_row_by_gradient,
                                          accumulate_row_sums};
}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE

#if HWY_ONCE
namespace patchcraft::kernels::simd {
namespace {

struct Target {
  std::string name;
  const DispatchTable* table;
};

std::string to_lowercase(std::string text) {
  std::ranges::transform(text, text.begin(), ::tolower);
  return text;
}

// Highway's own dispatch is in its shared library, which in version 1.0 spends 3 ms calibrating a
// timer at load time. So on x86 only its headers are used.
std::vector<Target> find_targets() {
  std::vector<Target> targets;
  const auto add = [&](bool supported, const char* name, const DispatchTable* table) {
    if (supported && table != nullptr) targets.push_back({name, table});
  };
#if HWY_ARCH_X86
  __builtin_cpu_init();
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  add(avx2 && avx512, "avx512", HWY_CHOOSE_AVX3(kDispatchTable));
  add(avx2, "avx2", HWY_CHOOSE_AVX2(kDispatchTable));
  add(sse4, "sse4", HWY_CHOOSE_SSE4(kDispatchTable));
#else
  add((hwy::SupportedTargets() & HWY_NEON) != 0, "neon", HWY_CHOOSE_NEON(kDispatchTable));
#endif
  const DispatchTable* baseline = &HWY_STATIC_DISPATCH(kDispatchTable);
  if (std::ranges::none_of(targets, [&](const Target& target) { return target.table == baseline; }))
    targets.push_back({to_lowercase(hwy::TargetName(HWY_STATIC_TARGET)), baseline});
  return targets;
}

const std::vector<Target>& get_targets() {
  static const std::vector<Target> kTargets = find_targets();
  return kTargets;
}

size_t current_index = 0;

}  // namespace

const DispatchTable& get_kernels() {
  return *get_targets()[current_index].table;
}

const std::vector<std::string>& get_instruction_sets() {
  static const auto kNames =
      get_targets() | std::views::transform(&Target::name) | std::ranges::to<std::vector>();
  return kNames;
}

std::string get_current_instruction_set() {
  return get_instruction_sets().at(current_index);
}

void set_instruction_set(const std::string& name) {
  const std::vector<std::string>& names = get_instruction_sets();
  const auto match = std::ranges::find(names, name);
  if (match == names.end()) {
    throw std::invalid_argument(std::format(
        "this processor cannot run instruction set {:?}; it supports {:n:}", name, names));
  }
  current_index = match - names.begin();
}

}  // namespace patchcraft::kernels::simd
#endif  // HWY_ONCE
