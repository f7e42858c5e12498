#include "data/image/metadata/declared_source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/image/decode.h"
#include "data/image/metadata/metadata.h"
#include "data/image/signatures.h"
#include "tests/data/metadata_support.h"
#include "tests/image_support.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;
using Json = nlohmann::json;

const std::string kGenerated = "trainedAlgorithmicMedia";
const std::string kComposite = "compositeWithTrainedAlgorithmicMedia";
const std::string kUriPrefix = "http://cv.iptc.org/newscodes/digitalsourcetype/";
const std::string kSettings = "a cat\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1";

std::string read_source(const std::string& file) {
  return read_declared_source(as_bytes(file)).to_string();
}

bool is_readable_format(const std::string& file) {
  return std::ranges::contains(list_readable_formats(), identify_format(as_bytes(file)));
}

std::string make_png() {
  return encode_png(make_random_image(4, 4, 0));
}

std::string compress_text(const std::string& text) {
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(1);
  std::string bytes(text.size() + 100, '\0');
  bytes.resize(
      libdeflate_zlib_compress(compressor, text.data(), text.size(), bytes.data(), bytes.size()));
  libdeflate_free_compressor(compressor);
  return bytes;
}

std::string make_box(const std::string& type, const std::string& content) {
  return encode_big_endian(8 + content.size()) + type + content;
}

std::string make_superbox(const std::string& label, const std::string& content) {
  return make_box("jumb",
                  make_box("jumd", "c2pa" + std::string(12, '\0') + '\3' + label + '\0') + content);
}

std::string make_assertion(const std::string& label, const Json& value) {
  return make_superbox(label, make_box("cbor", std::string(as_text(Json::to_cbor(value)))));
}

// Each action is a name without "c2pa.", and an IPTC term or "".
std::string make_actions(const std::vector<std::pair<std::string, std::string>>& actions) {
  Json value;
  for (const auto& [name, term] : actions) {
    value["actions"].push_back({{"action", "c2pa." + name}});
    if (!term.empty()) value["actions"].back()["digitalSourceType"] = kUriPrefix + term;
  }
  return make_assertion("c2pa.actions.v2", value);
}

std::string make_ingredient(const std::string& relationship, int manifest_index) {
  return make_assertion(
      "c2pa.ingredient.v3",
      {{"relationship", relationship},
       {"activeManifest", {{"url", std::format("self#jumbf=/c2pa/urn:{}", manifest_index)}}}});
}

// Each element is the assertions of one manifest.
std::string make_store(const std::vector<std::string>& manifests) {
  std::string content;
  for (size_t i = 0; i < manifests.size(); ++i)
    content +=
        make_superbox(std::format("urn:{}", i), make_superbox("c2pa.assertions", manifests[i]));
  return make_superbox("c2pa", content);
}

std::string make_generated_store() {
  return make_store({make_actions({{"created", kGenerated}})});
}

std::string encode_little_endian(size_t value, int size = 4) {
  std::string bytes = encode_big_endian(value, size);
  std::ranges::reverse(bytes);
  return bytes;
}

// A little-endian TIFF file of one pixel, with an additional tag of type UNDEFINED.
std::string make_tiff(int tag, const std::string& content) {
  std::string file = "II*\0\x08\0\0\0\x06\0"s;
  for (const auto& [required_tag, value] :
       {std::pair{256, 1}, {257, 1}, {262, 1}, {273, 8}, {279, 1}})
    file += encode_little_endian(required_tag, 2) + "\4\0\1\0\0\0"s + encode_little_endian(value);
  file += encode_little_endian(tag, 2) + "\7\0"s + encode_little_endian(content.size());
  return file + encode_little_endian(file.size() + 8) + "\0\0\0\0"s + content;
}

// ExifTool wrote these fixtures' XMP-iptcExt:DigitalSourceType and EXIF:UserComment (in UTF-16).
TEST_CASE("XMP and EXIF are read from every container, and only on request") {
  for (const std::string extension : {"jpg", "png", "webp", "heic", "avif", "tiff"}) {
    CAPTURE(extension);
    const std::string file = read_text_file("tests/fixtures/metadata/xmp." + extension);
    if (!is_readable_format(file)) continue;
    CHECK(
        decode_image(as_bytes(file), {.reads_declared_source = true}).declared_source.to_string() ==
        "xmp:" + kGenerated);
    CHECK(decode_image(as_bytes(file)).declared_source.kind == SourceKind::none);
    CHECK(read_source(read_text_file("tests/fixtures/metadata/exif." + extension)) ==
          "parameters:" + kGenerated);
  }
}

TEST_CASE("a C2PA manifest store is read from every container") {
  const std::string store = make_generated_store();
  std::string segments;
  for (size_t offset = 8, index = 1; offset < store.size(); offset += 50, ++index) {
    const std::string content =
        "JP\0\1"s + encode_big_endian(index) + store.substr(0, 8) + store.substr(offset, 50);
    segments += "\xff\xeb" + encode_big_endian(content.size() + 2, 2) + content;
  }
  const std::string uuid_box = make_box(
      "uuid",
      "\xd8\xfe\xc3\xd6\x1b\x0e\x48\x3c\x92\x97\x58\x28\x87\x7e\xc4\x81\0\0\0\0manifest\0"s +
          std::string(8, '\0') + store + std::string(20, '\0'));
  for (const std::string& file :
       {add_png_chunk(make_png(), "caBX", store),
        encode_jpeg(make_random_image(8, 8, 0), 90).insert(2, segments),
        read_text_file("tests/fixtures/images/lossy.webp") + "C2PA" +
            encode_little_endian(store.size()) + store,
        read_text_file("tests/fixtures/images/rgb.heic") + uuid_box,
        read_text_file("tests/fixtures/images/alpha.avif") + uuid_box, make_tiff(52545, store)}) {
    CAPTURE(identify_format(as_bytes(file)));
    if (is_readable_format(file)) CHECK(read_source(file) == "c2pa:" + kGenerated);
  }
}

TEST_CASE("XMP declares a source type only in the image's own IPTC property") {
  const std::string uri = kUriPrefix + kGenerated;
  const std::string element = "<e:DigitalSourceType>\n " + uri + "\n</e:DigitalSourceType>";
  const std::string attribute = "e:DigitalSourceType='" + uri + "'";
  for (const std::string& packet : {make_xmp(element), make_xmp("", attribute) + '\0',
                                    make_xmp("<e:DigitalSourceType rdf:resource='" + uri + "'/>")})
    CHECK(parse_xmp_source(packet).kind == SourceKind::generated);
  for (const std::string& packet : {make_xmp("<dc:description>" + attribute + "</dc:description>"),
                                    make_xmp("<!--" + element + "-->"),
                                    make_xmp("<xmpMM:Pantry><rdf:Bag><rdf:li>" + element +
                                             "</rdf:li></rdf:Bag></xmpMM:Pantry>"),
                                    make_xmp("<xmpMM:DerivedFrom " + attribute + "/>"),
                                    make_xmp("", "other:DigitalSourceType='" + uri + "'"),
                                    make_xmp("", "e:DigitalSourceType='not " + kGenerated + "'"),
                                    "<!DOCTYPE x [<!ENTITY a 'b'>]>" + make_xmp(element)}) {
    CAPTURE(packet);
    CHECK(parse_xmp_source(packet).kind == SourceKind::none);
  }
}

TEST_CASE("C2PA declares generation only if the last manifest describes nothing else") {
  const std::string generated = make_actions({{"created", kGenerated}});
  const std::string captured = make_actions({{"created", "digitalCapture"}});
  const std::string opened = make_actions({{"opened", ""}}) + make_ingredient("parentOf", 0);
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{make_actions({{"created", kGenerated}, {"edited", kGenerated}})}, kGenerated},
      {{generated, opened}, kGenerated},
      {{generated, make_ingredient("componentOf", 0)}, kGenerated},
      {{captured}, "digitalCapture"},
      {{captured, opened}, "digitalCapture"},
      {{make_assertion("stds.iptc", {{"Iptc4xmpExt:DigitalSourceType", "digitalCapture"}})},
       "digitalCapture"},
      {{generated, captured}, "digitalCapture"},
      {{generated, captured + make_ingredient("inputTo", 0)}, "digitalCapture"},
      {{generated, make_actions({{"opened", ""}})}, ""},
      {{generated, captured + make_ingredient("componentOf", 0)}, kComposite},
      {{captured, generated, opened + make_ingredient("componentOf", 1)}, kComposite},
      {{generated, captured, opened + make_ingredient("componentOf", 1)}, kComposite},
      {{captured, generated + make_ingredient("parentOf", 0)}, kComposite},
      {{make_actions({{"opened", ""}, {"edited", kGenerated}})}, kComposite},
      {{captured, opened + make_actions({{"edited", kComposite}})}, kComposite},
      {{make_actions({{"created", kGenerated}, {"placed", ""}})}, kComposite},
      {{opened}, ""},  // The manifest is its own parent.
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(i);
    CHECK(std::string(parse_c2pa_source(make_store(cases[i].first)).term) == cases[i].second);
  }
}

TEST_CASE("CBOR may have tags and indefinite lengths, but not unlimited nesting") {
  const auto parse_with_member = [](const std::string& value) {
    const std::string cbor =
        "\xbf\x61x" + value +
        "\x67"
        "actions\x9f" +
        std::string(as_text(
            Json::to_cbor({{"action", "c2pa.created"}, {"digitalSourceType", kGenerated}}))) +
        "\xff\xff";
    return parse_c2pa_source(make_store({make_superbox("c2pa.actions", make_box("cbor", cbor))}))
        .kind;
  };
  CHECK(parse_with_member("\xc0\x61z") == SourceKind::generated);
  CHECK(parse_with_member(std::string(500'000, '\x81') + '\0') == SourceKind::none);
  CHECK(parse_with_member(std::string(500'000, '\xc6') + '\0') == SourceKind::none);
  CHECK(parse_with_member("\x9b" + std::string(8, '\xff')) == SourceKind::none);
}

TEST_CASE("generation parameters are recognized by their field and syntax") {
  const std::string sampler = R"({"1": {"class_type": "KSampler", "is_changed": NaN})";
  const std::string settings = R"({"positive_prompt": "a cat", "steps": 20, "seed": 1)";
  const std::string job = " Job ID: f9b8b97e-0000-4ca8-95d0-07ebdefbdf73";
  const std::string cases[][3] = {
      {"parameters", kSettings, kGenerated},
      {"parameters", kSettings + ", Mask blur: 4", kComposite},
      {"parameters", kSettings + ", Denoising strength: 0.1", kComposite},
      {"parameters", kSettings + ", Denoising strength: 0.5, Hires upscale: 2", kGenerated},
      {"prompt",
       sampler + R"(, "2": {"class_type": "LoadImage"}, "3": {"class_type": "VAEEncode"}})",
       kComposite},
      {"invokeai_metadata", settings + R"(, "generation_mode": "sdxl_img2img"})", kComposite},
      {"parameters", "Postprocess upscale by: 2", ""},
      {"prompt", sampler + "}", kGenerated},
      {"prompt", sampler + R"(, "2": {"class_type":"VAEEncodeForInpaint"}})", kComposite},
      {"prompt", R"({"1": {"class_type": "ImageScale", "title": "KSampler"}})", ""},
      {"prompt", "photograph a cat", ""},
      {"invokeai_metadata", settings + "}", kGenerated},
      {"invokeai_metadata", settings + R"(, "generation_mode": "sdxl_inpaint"})", kComposite},
      {"UserComment", "Made with OpenAI DALL-E", kGenerated},
      {"UserComment", "Made with OpenAI DALL-E? No, with a camera", ""},
      {"Dream", R"("a cat" -s50 -W512 -H512 -C7.5 -S42)", kGenerated},
      {"Description", "a cat --v 6" + job, kGenerated},
      {"Description", "Wedding." + job, ""},
      {"Description", "A poster by Midjourney, with the text\n" + kSettings, ""},
      {"Comment", "Not made with Stable Diffusion or DALL-E: " + kUriPrefix + kGenerated, ""},
  };
  for (const auto& [keyword, text, term] : cases) {
    INFO(keyword, ": ", text);
    CHECK(read_source(add_png_text(make_png(), keyword, text)) ==
          (term.empty() ? "" : "parameters:" + term));
  }
  CHECK(read_source(add_png_text(add_png_text(make_png(), "prompt", "a cat"), "seed", "1")) ==
        "parameters:" + kGenerated);
  CHECK(read_source(add_png_chunk(make_png(), "eXIf", make_tiff(0x0110, "prompt:" + sampler))) ==
        "parameters:" + kGenerated);
}

TEST_CASE("a declaration of capture or composition overrides one of generation") {
  const std::string png = add_png_chunk(add_png_text(make_png(), "parameters", kSettings), "caBX",
                                        make_generated_store());
  CHECK(read_source(add_png_source_type(png, "digitalArt")) == "c2pa:" + kGenerated);
  CHECK(read_source(add_png_source_type(png, "digitalCapture")) == "xmp:digitalCapture");
  CHECK(read_source(add_png_source_type(png, kComposite)) == "xmp:" + kComposite);
}

TEST_CASE("compressed PNG text is inflated up to a limit for the whole file") {
  const std::string compressed = compress_text(kSettings);
  const auto add_settings = [&](const std::string& png) {
    return add_png_chunk(png, "zTXt", "parameters\0\0"s + compressed);
  };
  CHECK(read_source(add_settings(make_png())) == "parameters:" + kGenerated);
  CHECK(read_source(add_png_chunk(make_png(), "iTXt", "parameters\0\1\0en\0\0"s + compressed)) ==
        "parameters:" + kGenerated);
  const std::string filler =
      "filler\0\0"s + compress_text(std::string(kMaxMetadataTextBytes + 1, 'x'));
  CHECK(read_source(add_settings(add_png_chunk(make_png(), "zTXt", filler))).empty());
}

TEST_CASE("property: damaged metadata do not throw, and truncation never selects an ingredient") {
  const std::string store = make_store(
      {make_actions({{"created", kGenerated}}), make_actions({{"created", "digitalCapture"}})});
  for (size_t size = 0; size < store.size(); ++size)
    REQUIRE(parse_c2pa_source(store.substr(0, size)).kind == SourceKind::none);
  Random random(0);
  const std::string png = make_png();
  for (int i = 0; i < 200; ++i) {
    const std::string file =
        add_png_chunk(add_png_chunk(png, "caBX", mutate_bytes(store, random)), "eXIf",
                      mutate_bytes(make_tiff(0x9286, "a caption"), random));
    REQUIRE_NOTHROW(decode_image(as_bytes(file), {.reads_declared_source = true}));
  }
}

}  // namespace
}  // namespace patchcraft::tests
