#pragma once

#include <cstdint>
#include <string>

#include "patchcraft/evaluation/results.h"

namespace patchcraft::report {

// The page of `eval --report`. It reads the misclassified images again, for thumbnails.
std::string render_evaluation_report(const Evaluation& evaluation, int64_t max_pixels);

}  // namespace patchcraft::report
