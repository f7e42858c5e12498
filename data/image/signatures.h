// Identifies image formats, including common ones that no decoder here supports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace patchcraft {

inline constexpr size_t kSignatureSize = 64;

// Returns the format of a file from its first kSignatureSize bytes, or "" if it is unknown.
std::string_view identify_format(std::span<const uint8_t> prefix);

// Whether `path` has the extension of an image format, in any letter case.
bool has_image_extension(const std::string& path);

// Whether a file in a directory counts as an image under the rules of version 1 checkpoints, which
// recognize fewer formats.
bool is_image_file_v1(const std::string& path);

}  // namespace patchcraft
