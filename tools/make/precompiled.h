// With GCC, the Makefile precompiles this header and includes it in every translation unit. It only
// shortens the build: each source file includes what it uses, and clang compiles without it.
#ifndef PATCHCRAFT_PRECOMPILED_H  // GCC rejects "#pragma once" in the file that it precompiles.
#define PATCHCRAFT_PRECOMPILED_H

#include <algorithm>
#include <chrono>
#include <cmath>
#include <expected>
#include <filesystem>
#include <format>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <print>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <variant>
#include <vector>

// In C++23 mode, libstdc++ 16 instantiates the body of std::format in every translation unit that
// calls it, which takes 3 s each. It is instantiated once instead, in precompiled.cc.
#if _GLIBCXX_RELEASE == 16
#define PATCHCRAFT_FORMAT_INSTANTIATION                                             \
  template std::__format::_Sink_iter<char> std::__format::__do_vformat_to<char, 1>( \
      std::__format::_Sink_iter<char>, std::string_view, std::format_context&)
extern PATCHCRAFT_FORMAT_INSTANTIATION;
#endif

#endif
