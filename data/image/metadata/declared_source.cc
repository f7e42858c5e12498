#include "data/image/metadata/declared_source.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/text.h"
#include "data/image/metadata/metadata.h"

namespace patchcraft {
namespace {

// The vocabulary at https://cv.iptc.org/newscodes/digitalsourcetype/, with its retired terms.
constexpr std::pair<std::string_view, SourceKind> kSourceTypes[] = {
    {kGeneratedTerm, SourceKind::generated},
    {kGenerativeEditTerm, SourceKind::composite},
    {"compositeSynthetic", SourceKind::composite},
    {"compositeCapture", SourceKind::composite},
    {"composite", SourceKind::composite},
    {"virtualRecording", SourceKind::other},
    {"digitalCapture", SourceKind::captured},
    {"computationalCapture", SourceKind::captured},
    {"negativeFilm", SourceKind::captured},
    {"positiveFilm", SourceKind::captured},
    {"print", SourceKind::captured},
    {"screenCapture", SourceKind::other},
    {"humanEdits", SourceKind::other},
    {"minorHumanEdits", SourceKind::other},
    {"algorithmicallyEnhanced", SourceKind::other},
    {"algorithmicMedia", SourceKind::other},  // Rendered by a formula, without training data.
    {"dataDrivenMedia", SourceKind::other},
    {"digitalCreation", SourceKind::other},
    {"digitalArt", SourceKind::other},
    {"softwareImage", SourceKind::other},
};

}  // namespace

std::string DeclaredSource::to_string() const {
  return kind == SourceKind::none ? "" : std::format("{}:{}", location, term);
}

DeclaredSource parse_source_type(std::string_view value, std::string_view location) {
  value = value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
  value.remove_prefix(value.find_last_of("/:") + 1);
  value.remove_prefix(std::min(value.find_first_not_of(" \t\r\n"), value.size()));
  for (const auto& [term, kind] : kSourceTypes) {
    if (term.size() == value.size() && to_lower_case(term) == to_lower_case(value))
      return {kind, term, location};
  }
  return {};
}

DeclaredSource merge_sources(const DeclaredSource& first, const DeclaredSource& second) {
  return second.kind > first.kind ? second : first;
}

DeclaredSource find_declared_source(const Metadata& metadata) {
  return merge_sources(
      merge_sources(parse_c2pa_source(metadata.c2pa), parse_xmp_source(metadata.xmp)),
      parse_generation_parameters(metadata));
}

}  // namespace patchcraft
