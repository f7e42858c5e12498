// What an image file's metadata declare about the origin of its pixels. Anyone can write, copy or
// remove metadata, and no signature is verified.
#pragma once

#include <string>
#include <string_view>

namespace patchcraft {

struct Metadata;  // See metadata.h.

// If declarations conflict, the later enumerator takes precedence. Therefore an image that any of
// them describes as captured, entirely or in part, is never `generated`.
enum class SourceKind { none, other, generated, captured, composite };

// The strings are constants of this library, never text from the file.
struct DeclaredSource {
  SourceKind kind = SourceKind::none;
  std::string_view term = {};      // An IPTC digital source type, such as "digitalCapture".
  std::string_view location = {};  // "c2pa", "xmp" or "parameters".

  // Returns "location:term", or "" if nothing is declared.
  std::string to_string() const;
};

inline constexpr std::string_view kGeneratedTerm = "trainedAlgorithmicMedia";
inline constexpr std::string_view kGenerativeEditTerm = "compositeWithTrainedAlgorithmicMedia";

// `value` is an IPTC term or its URI. An unknown term gives SourceKind::none.
DeclaredSource parse_source_type(std::string_view value, std::string_view location);

// Returns the argument that takes precedence, or `first` if their kinds are equal.
DeclaredSource merge_sources(const DeclaredSource& first, const DeclaredSource& second);

// Malformed metadata declare nothing, and do not cause an exception.
DeclaredSource parse_xmp_source(std::string_view packet);
DeclaredSource parse_c2pa_source(std::string_view manifest_store);
DeclaredSource parse_generation_parameters(const Metadata& metadata);

// Merges the results of the three functions above.
DeclaredSource find_declared_source(const Metadata& metadata);

}  // namespace patchcraft
