// Printing a module.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>

#include "layers/module.h"

namespace patchcraft {

// A table with one row per layer: its name, type, settings, parameter shapes and parameter count.
// If `run_forward` is set, it is called once and must run `module` with the given context; the
// table then also has each layer's output shape.
std::string format_module(const Module& module,
                          const std::function<void(const Context&)>& run_forward = nullptr);

std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace patchcraft
