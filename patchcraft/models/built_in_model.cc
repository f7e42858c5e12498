// Embeds the weight file with the assembler directive .incbin. The Makefile lists that dependency.
#include <cstdint>

#include "patchcraft/models/model.h"

asm(R"(
  .pushsection .rodata
  .balign 8
patchcraft_built_in_size:
  .quad 1f - patchcraft_built_in_bytes
patchcraft_built_in_bytes:
  .incbin "patchcraft/built_in_model.safetensors"
1:
  .popsection
)");

extern "C" [[gnu::visibility("hidden")]] const uint64_t patchcraft_built_in_size;
extern "C" [[gnu::visibility("hidden")]] const uint8_t patchcraft_built_in_bytes[];

namespace patchcraft {

Model load_built_in_model() {
  return load_model_from_weights(
      parse_safetensors({patchcraft_built_in_bytes, patchcraft_built_in_size}));
}

}  // namespace patchcraft
