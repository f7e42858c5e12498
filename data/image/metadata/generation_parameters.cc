// Recognizes the settings that image generators store in text fields. Each rule requires a tool's
// syntax in the field that the tool writes; a generator's name in a caption matches none.
//
// JSON is searched, not parsed: these tools write NaN, which JSON parsers reject. A quoted key
// cannot match inside a JSON string, where quotes are escaped.
#include <algorithm>
#include <initializer_list>
#include <ranges>

#include "data/image/metadata/declared_source.h"
#include "data/image/metadata/metadata.h"

namespace patchcraft {
namespace {

bool contains_any(std::string_view text, std::initializer_list<std::string_view> substrings) {
  return std::ranges::any_of(substrings, [&](auto substring) { return text.contains(substring); });
}

// Inpainting and image-to-image generation edit an input image, which may be a photograph.
DeclaredSource make_source(bool has_input_image) {
  return parse_source_type(has_input_image ? kGenerativeEditTerm : kGeneratedTerm, "parameters");
}

// AUTOMATIC1111 and compatible tools: a line such as "Steps: 20, Sampler: Euler, Seed: 1".
DeclaredSource parse_settings_line(std::string_view text) {
  for (const auto range : std::views::split(text, '\n')) {
    const std::string_view line(range);
    if (line.starts_with("Steps: ") && line.contains(", Seed: ") &&
        contains_any(line, {", Sampler: ", ", CFG scale: "})) {
      // The high-resolution pass of text-to-image generation also has a denoising strength.
      const bool is_image_to_image = line.contains(", Denoising strength: ") &&
                                     !contains_any(line, {", Hires ", ", First pass size: "});
      return make_source(is_image_to_image ||
                         contains_any(line, {", Mask blur: ", ", Inpaint area: "}));
    }
  }
  return {};
}

// ComfyUI: the executed nodes. A graph without a sampler only processes an existing image.
DeclaredSource parse_node_graph(std::string_view text) {
  constexpr std::string_view kKey = "\"class_type\":";
  if (!text.starts_with('{')) return {};
  bool has_sampler = false;
  bool is_inpainted = false;
  bool loads_image = false;
  bool encodes_image = false;
  for (size_t offset = text.find(kKey); offset != text.npos; offset = text.find(kKey)) {
    text.remove_prefix(offset + kKey.size());
    text.remove_prefix(std::min(text.find_first_not_of(" \""), text.size()));
    const std::string_view node_type = text.substr(0, text.find('"'));
    has_sampler |= node_type.contains("Sampler");
    is_inpainted |= contains_any(node_type, {"Inpaint", "Outpaint", "NoiseMask", "ImageComposite"});
    loads_image |= node_type.contains("LoadImage");
    encodes_image |= contains_any(node_type, {"VAEEncode", "SDUpscale"});
  }
  return has_sampler ? make_source(is_inpainted || (loads_image && encodes_image))
                     : DeclaredSource{};
}

// InvokeAI, NovelAI, Fooocus, SwarmUI and others: a JSON object of settings.
DeclaredSource parse_settings_object(std::string_view text) {
  if (!text.starts_with('{') || !text.contains("\"seed\":") || !text.contains("prompt\":") ||
      !text.contains("steps\":") || text.contains("\"class_type\":"))
    return {};
  return make_source(contains_any(text, {"inpaint\"", "outpaint\"", "img2img\"", "Infilling",
                                         "\"prompt_strength\":", "\"maskimage"}));
}

}  // namespace

DeclaredSource parse_generation_parameters(const Metadata& metadata) {
  const auto get_field = [&](std::string_view name) {
    const auto field = metadata.text_fields.find(name);
    return field == metadata.text_fields.end() ? std::string_view() : field->second;
  };
  DeclaredSource source;
  const auto add_source = [&](const DeclaredSource& other) {
    source = merge_sources(source, other);
  };
  for (const char* name : {"parameters", "usercomment"})
    add_source(parse_settings_line(get_field(name)));
  for (const char* name : {"prompt", "usercomment"}) add_source(parse_node_graph(get_field(name)));
  for (const char* name :
       {"parameters", "usercomment", "comment", "invokeai_metadata", "sd-metadata"})
    add_source(parse_settings_object(get_field(name)));

  // The first versions of InvokeAI: a command line, such as `"a cat" -s50 -W512 -H512 -C7.5 -S42`.
  if (const std::string_view command = get_field("dream");
      command.contains(" -s") && command.contains(" -W") && command.contains(" -S"))
    add_source(make_source(contains_any(command, {" -M", " -I"})));
  // Midjourney: the prompt, its options and a job ID.
  if (const std::string_view description = get_field("description");
      description.contains(" Job ID: ") && contains_any(description, {" --v ", " --ar "}))
    add_source(make_source(false));
  // DALL-E 2 writes one of two constant comments instead of its settings.
  if (const std::string_view comment = get_field("usercomment");
      comment == "Made with OpenAI Labs" || comment == "Made with OpenAI DALL-E")
    add_source(make_source(false));
  // Easy Diffusion and others: one field per setting.
  if (!get_field("prompt").empty() && !get_field("seed").empty())
    add_source(make_source(!get_field("prompt_strength").empty()));
  return source;
}

}  // namespace patchcraft
