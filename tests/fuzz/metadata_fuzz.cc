// Parses the input as each container of metadata, and as each kind of metadata block.
#include "data/image/metadata/metadata.h"

#include "data/image/metadata/declared_source.h"
#include "tests/fuzz/support.h"

namespace patchcraft::fuzz {
namespace {

void check_metadata(const Metadata& metadata) {
  check_invariant(metadata.xmp.size() <= kMaxMetadataTextBytes &&
                      metadata.text_byte_count <= kMaxMetadataTextBytes,
                  "the size limits hold");
  const DeclaredSource source = find_declared_source(metadata);
  check_invariant(parse_source_type(source.term, source.location).kind == source.kind,
                  "the term determines the kind");
}

}  // namespace

void fuzz_input(std::string_view input) {
  for (const auto read :
       {read_jpeg_metadata, read_png_metadata, read_webp_metadata, read_c2pa_box}) {
    Metadata metadata;
    is_accepted<std::out_of_range>([&] { read(as_bytes(input), metadata); });
    check_metadata(metadata);
  }
  Metadata metadata;
  metadata.set_xmp(input);
  metadata.set_c2pa(input);
  metadata.add_exif_fields(input);
  for (const char* name : {"parameters", "prompt", "dream", "description"})
    metadata.add_text_field(name, input);
  check_metadata(metadata);
}

}  // namespace patchcraft::fuzz
