// The SIMD kernels are compiled for several instruction sets and selected at run time, so a binary
// is portable between processors. The default is the fastest supported one.
#pragma once

#include <string>
#include <vector>

namespace patchcraft::kernels::simd {

// The instruction sets that this build and processor support, fastest first: "avx512", "avx2",
// "neon" and so on.
const std::vector<std::string>& get_instruction_sets();

std::string get_current_instruction_set();

// Applies to the whole process; call it while no kernel is running. Throws if `name` is not in
// get_instruction_sets().
void set_instruction_set(const std::string& name);

}  // namespace patchcraft::kernels::simd
