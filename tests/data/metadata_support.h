// Builds metadata blocks, and inserts them into image files.
#pragma once

#include <libdeflate.h>

#include <format>
#include <string>
#include <string_view>

namespace patchcraft::tests {

inline std::string encode_big_endian(size_t value, int size = 4) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(value >> (8 * size));
  return bytes;
}

// Inserts a chunk before the final IEND chunk, and so after the pixels.
inline std::string add_png_chunk(std::string png, const std::string& type,
                                 const std::string& content) {
  const std::string chunk = type + content;
  return png.insert(png.size() - 12,
                    encode_big_endian(content.size()) + chunk +
                        encode_big_endian(libdeflate_crc32(0, chunk.data(), chunk.size())));
}

inline std::string add_png_text(const std::string& png, const std::string& keyword,
                                const std::string& text) {
  return add_png_chunk(png, "tEXt", keyword + '\0' + text);
}

// The prefix "e" is bound to the IPTC Extension namespace.
inline std::string make_xmp(std::string_view elements, std::string_view attributes = "") {
  return std::format(
      "<x:xmpmeta><rdf:RDF><rdf:Description xmlns:e='http://iptc.org/std/Iptc4xmpExt/2008-02-29/' "
      "{}>{}</rdf:Description></rdf:RDF></x:xmpmeta>",
      attributes, elements);
}

inline std::string add_png_source_type(const std::string& png, std::string_view term) {
  return add_png_text(png, "XML:com.adobe.xmp",
                      make_xmp("", std::format("e:DigitalSourceType='{}'", term)));
}

}  // namespace patchcraft::tests
