#pragma once

#include <string>
#include <vector>

#include "patchcraft/training/checkpoint.h"

namespace patchcraft {

// The content of report.html: the curves from the log, the `notes` on the data, and the recipe.
std::string render_training_report(const std::string& log_path, const Checkpoint& state,
                                   const std::vector<std::string>& notes);

}  // namespace patchcraft
