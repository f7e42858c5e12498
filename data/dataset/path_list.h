// Reads a list of paths in UTF-8, as editors, file managers and other programs write it.
#pragma once

#include <istream>
#include <optional>
#include <string>

namespace patchcraft {

// Returns the next path, or std::nullopt at the end. A path ends at NUL and, unless
// `is_nul_separated`, at LF or CR. Blank lines are skipped. A line that names an existing file is
// returned unchanged. Otherwise a byte-order mark and surrounding spaces and quotes are removed,
// and backslashes become slashes if only that spelling exists. An invalid path is returned too, so
// that the caller reports it. Throws only if the stream is an image or UTF-16 text.
std::optional<std::string> read_listed_path(std::istream& list, bool is_nul_separated);

}  // namespace patchcraft
