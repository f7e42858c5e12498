// The standard output of `eval`.
#pragma once

#include <string>

#include "patchcraft/evaluation/results.h"

namespace patchcraft::tools {

// `format` is "table", "csv" or "json".
std::string format_results(const Evaluation& evaluation, const std::string& format);

}  // namespace patchcraft::tools
