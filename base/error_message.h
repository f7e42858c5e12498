// Formats exceptions whose message may quote an input file, and so be of any length.
#pragma once

#include <exception>
#include <string>

namespace patchcraft {

// Returns error.what(), with the middle of a long message elided, or "out of memory" for
// std::bad_alloc.
std::string format_exception(const std::exception& error);

}  // namespace patchcraft
