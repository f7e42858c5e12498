// Reads the IPTC digital source type from an XMP packet, with Expat.
#include <expat.h>

#include <new>
#include <set>
#include <string>

#include "data/image/codecs/codecs.h"
#include "data/image/metadata/declared_source.h"

namespace patchcraft {
namespace {

constexpr std::string_view kIptcNamespace = "http://iptc.org/std/Iptc4xmpExt/2008-02-29/";
constexpr std::string_view kPropertySuffix = ":DigitalSourceType";
constexpr int kMaxElementDepth = 64;

// Only a property of a top-level rdf:Description describes this image. Deeper ones describe other
// files, such as the ingredients in xmpMM:Pantry.
//
// Expat's namespace processing is disabled, because it copies the URI for every attribute, which
// takes quadratic time and memory.
struct XmpReader {
  XML_Parser parser;
  DeclaredSource source = {};
  std::set<std::string, std::less<>> iptc_prefixes = {};
  int depth = 0;
  int rdf_depth = 0;       // The depth of the enclosing rdf:RDF element, or 0.
  int property_depth = 0;  // The depth of the enclosing DigitalSourceType element, or 0.
  std::string text = {};

  bool is_source_property(std::string_view name) const {
    return name.ends_with(kPropertySuffix) &&
           iptc_prefixes.contains(name.substr(0, name.size() - kPropertySuffix.size()));
  }

  void add_value(std::string_view value) {
    source = merge_sources(source, parse_source_type(value, "xmp"));
  }

  // `attributes` alternates between names and values, and ends with null.
  void start_element(std::string_view name, const char** attributes) {
    if (++depth > kMaxElementDepth) XML_StopParser(parser, XML_FALSE);
    for (const char** attribute = attributes; *attribute != nullptr; attribute += 2) {
      if (std::string_view(attribute[0]).starts_with("xmlns:") && attribute[1] == kIptcNamespace)
        iptc_prefixes.emplace(attribute[0] + 6);
    }
    if (rdf_depth == 0 && name.ends_with(":RDF")) rdf_depth = depth;
    if (rdf_depth == 0) return;
    if (depth == rdf_depth + 2 && is_source_property(name)) property_depth = depth;
    for (const char** attribute = attributes; *attribute != nullptr; attribute += 2) {
      if ((depth == rdf_depth + 1 && is_source_property(attribute[0])) ||
          (property_depth != 0 && std::string_view(attribute[0]).ends_with(":resource")))
        add_value(attribute[1]);
    }
  }

  void end_element() {
    if (property_depth != 0) add_value(text);
    text.clear();
    if (depth == property_depth) property_depth = 0;
    if (depth == rdf_depth) rdf_depth = 0;
    --depth;
  }
};

XmpReader& get_reader(void* user_data) {
  return *static_cast<XmpReader*>(user_data);
}

}  // namespace

DeclaredSource parse_xmp_source(std::string_view packet) {
  if (!packet.contains(kPropertySuffix)) return {};
  const codecs::UniqueHandle<XML_ParserStruct, XML_ParserFree> parser(XML_ParserCreate("UTF-8"));
  if (!parser) throw std::bad_alloc();
  XmpReader reader{parser.get()};
  XML_SetUserData(parser.get(), &reader);
  XML_SetElementHandler(
      parser.get(),
      [](void* data, const char* name, const char** attributes) {
        get_reader(data).start_element(name, attributes);
      },
      [](void* data, const char* /*name*/) { get_reader(data).end_element(); });
  XML_SetCharacterDataHandler(parser.get(), [](void* data, const char* text, int size) {
    if (get_reader(data).property_depth != 0) get_reader(data).text.append(text, size);
  });
  // XMP has no document type declaration. Rejecting it excludes entity expansion.
  XML_SetStartDoctypeDeclHandler(parser.get(),
                                 [](void* data, const char*, const char*, const char*, int) {
                                   XML_StopParser(get_reader(data).parser, XML_FALSE);
                                 });
  // The status is ignored, because some writers pad a valid packet with NUL.
  XML_Parse(parser.get(), packet.data(), static_cast<int>(packet.size()), XML_TRUE);
  return reader.source;
}

}  // namespace patchcraft
