// Reads the digital source type from a C2PA manifest store. The store is a tree of JUMBF boxes:
// manifests, each with assertions in CBOR or JSON. The last manifest describes this image, and the
// others its ingredients. Hashes and signatures are not verified.
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "data/image/containers.h"
#include "data/image/metadata/declared_source.h"

namespace patchcraft {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxAssertionBytes = size_t{1} << 20;  // For all parsed assertions together.
constexpr int kMaxNestingDepth = 32;

// The functions below throw std::out_of_range for input that is malformed or exceeds a limit.
std::string_view consume_bytes(std::string_view& bytes, size_t count) {
  const std::string_view prefix = bytes.substr(0, count);
  bytes = bytes.substr(count);
  return prefix;
}

// Decodes one CBOR item (RFC 8949). Values other than text, arrays and maps become null.
// Json::from_cbor is unsuitable: it has no recursion limit, and rejects C2PA's date tags.
Json consume_cbor_item(std::string_view& bytes, int depth) {
  enum MajorType { kBytes = 2, kText, kArray, kMap, kTag };
  if (depth > kMaxNestingDepth) throw std::out_of_range("CBOR nesting exceeds kMaxNestingDepth");
  const size_t initial_byte = read_uint(consume_bytes(bytes, 1), 0, 1);
  const size_t type = initial_byte / 32;
  size_t count = initial_byte % 32;
  const bool is_indefinite = count == 31;  // The items end at the byte 0xff.
  if (count >= 24 && !is_indefinite) {
    const size_t size = size_t{1} << (count - 24);
    count = read_uint(consume_bytes(bytes, size), 0, size);
  }
  if (type == kTag) return consume_cbor_item(bytes, depth + 1);
  if (type < kBytes || type > kTag) return {};
  if (type <= kText && !is_indefinite) {
    const std::string_view content = consume_bytes(bytes, count);
    return type == kText ? Json(content) : Json();
  }
  Json container = type == kMap ? Json::object() : Json::array();
  for (size_t i = 0; is_indefinite ? bytes.at(0) != '\xff' : i < count; ++i) {
    Json item = consume_cbor_item(bytes, depth + 1);
    if (type == kMap) {
      container[item.is_string() ? item.get<std::string>() : ""] =
          consume_cbor_item(bytes, depth + 1);
    } else {
      container.push_back(std::move(item));
    }
  }
  if (is_indefinite) bytes.remove_prefix(1);
  return container;
}

// Returns null if `object` is not an object or lacks `key`.
const Json& get_member(const Json& object, const char* key) {
  static const Json kNull;
  const auto member = object.find(key);
  return member == object.end() ? kNull : *member;
}

std::string_view get_string(const Json& object, const char* key) {
  const Json& member = get_member(object, key);
  return member.is_string() ? member.get_ref<const std::string&>() : std::string_view();
}

struct Superbox {
  std::string_view label;
  std::string_view content;
};

// A superbox ("jumb") starts with a description box: a 16-byte type, a byte of flags and a label.
std::vector<Superbox> list_superboxes(std::string_view bytes) {
  std::vector<Superbox> superboxes;
  const std::vector<std::string_view> boxes = split_boxes(bytes);
  if (boxes.size() == kMaxSegmentCount) throw std::out_of_range("too many JUMBF boxes");
  for (const std::string_view box : boxes) {
    if (box.size() != read_uint(box, 0, 4)) throw std::out_of_range("a JUMBF box is truncated");
    if (box.substr(4, 4) != "jumb") continue;
    std::string_view content = box.substr(8);
    const std::string_view label = consume_bytes(content, read_uint(content, 0, 4)).substr(25);
    superboxes.push_back({label.substr(0, label.find('\0')), content});
  }
  return superboxes;
}

Json parse_assertion(std::string_view content, size_t& byte_budget) {
  if (content.size() > byte_budget) throw std::out_of_range("assertions exceed kMaxAssertionBytes");
  byte_budget -= content.size();
  if (std::string_view cbor = find_box(content, "cbor"); !cbor.empty())
    return consume_cbor_item(cbor, 0);
  return Json::parse(find_box(content, "json"), nullptr, /*allow_exceptions=*/false);
}

DeclaredSource parse_c2pa_term(std::string_view value) {
  return parse_source_type(value, "c2pa");
}

// What the assertions of one manifest declare.
struct Manifest {
  DeclaredSource creation = {};  // From the action c2pa.created, or from IPTC metadata.
  DeclaredSource parent = {};    // Of the ingredient that was opened for editing.
  DeclaredSource edit = {};      // Of all other actions.
  std::vector<DeclaredSource> components = {};  // Of the ingredients that were inserted.
  bool has_actions = false;
  bool has_parent = false;
  bool has_placed_action = false;

  void add_action(const Json& action) {
    const DeclaredSource source =
        merge_sources(parse_c2pa_term(get_string(action, "digitalSourceType")),
                      parse_c2pa_term(get_string(get_member(action, "parameters"),
                                                 "com.adobe.digitalSourceType")));
    const std::string_view name = get_string(action, "action");
    DeclaredSource& target = name == "c2pa.created" ? creation : edit;
    target = merge_sources(target, source);
    has_actions = true;
    has_placed_action |= name == "c2pa.placed";
  }

  DeclaredSource resolve_source() const {
    // OpenAI and Microsoft sign a generated image a second time, in a manifest that has no actions
    // and the image as its only ingredient.
    if (!has_actions && !has_parent && creation.kind == SourceKind::none && components.size() == 1)
      return components.front();

    const DeclaredSource origin = merge_sources(creation, parent);
    bool has_generated_part =
        creation.kind == SourceKind::generated || parent.kind == SourceKind::generated;
    bool has_other_part = origin.kind != SourceKind::generated || has_placed_action ||
                          (has_parent && parent.kind != SourceKind::generated);
    for (const DeclaredSource& component : components) {
      has_generated_part |=
          component.kind == SourceKind::generated || component.term == kGenerativeEditTerm;
      has_other_part |= component.kind != SourceKind::generated;
    }
    has_generated_part |= edit.kind == SourceKind::generated;
    if (has_generated_part && has_other_part) return parse_c2pa_term(kGenerativeEditTerm);
    return merge_sources(origin, edit);
  }
};

// `sources` has the results for the preceding manifests, by label.
DeclaredSource parse_manifest(std::string_view content,
                              const std::map<std::string_view, DeclaredSource>& sources,
                              size_t& byte_budget) {
  Manifest manifest;
  const auto add_ingredient = [&](const Json& ingredient) {
    std::string_view url = get_string(get_member(ingredient, "activeManifest"), "url");
    if (url.empty()) url = get_string(get_member(ingredient, "c2pa_manifest"), "url");
    const auto entry = sources.find(url.substr(url.rfind('/') + 1));
    const DeclaredSource source = entry == sources.end() ? DeclaredSource{} : entry->second;
    const std::string_view relationship = get_string(ingredient, "relationship");
    if (relationship == "componentOf") manifest.components.push_back(source);
    if (relationship != "parentOf") return;
    manifest.parent = merge_sources(manifest.parent, source);
    manifest.has_parent = true;
  };
  for (const Superbox& section : list_superboxes(content)) {
    if (section.label != "c2pa.assertions") continue;
    // A label may have a suffix for its version and instance, as in "c2pa.actions.v2__1".
    for (const auto& [label, assertion] : list_superboxes(section.content)) {
      if (label.starts_with("c2pa.actions")) {
        const Json actions = parse_assertion(assertion, byte_budget);
        for (const Json& action : get_member(actions, "actions")) manifest.add_action(action);
      } else if (label.starts_with("c2pa.ingredient")) {
        add_ingredient(parse_assertion(assertion, byte_budget));
      } else if (label.starts_with("stds.iptc") || label.starts_with("c2pa.metadata")) {
        const Json properties = parse_assertion(assertion, byte_budget);
        manifest.creation =
            merge_sources(manifest.creation,
                          parse_c2pa_term(get_string(properties, "Iptc4xmpExt:DigitalSourceType")));
      }
    }
  }
  return manifest.resolve_source();
}

}  // namespace

DeclaredSource parse_c2pa_source(std::string_view manifest_store) {
  if (manifest_store.empty()) return {};
  try {
    // Padding may follow the store.
    const Superbox store =
        list_superboxes(manifest_store.substr(0, read_uint(manifest_store, 0, 4))).at(0);
    size_t byte_budget = kMaxAssertionBytes;
    std::map<std::string_view, DeclaredSource> sources;
    DeclaredSource source;
    for (const auto& [label, content] : list_superboxes(store.content)) {
      source = parse_manifest(content, sources, byte_budget);
      sources[label] = source;
    }
    return source;
  } catch (const std::out_of_range&) {
    return {};  // The last manifest that was parsed may be an ingredient's.
  }
}

}  // namespace patchcraft
