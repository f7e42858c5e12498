#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/cli/command.h"

namespace patchcraft::tools {

// Parses `arguments`, which exclude the program name, and runs the command that they select.
// Returns the exit status. The command's exceptions propagate.
int run_command_line(std::span<Command> commands, const std::vector<std::string>& arguments);

}  // namespace patchcraft::tools
