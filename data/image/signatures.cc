#include "data/image/signatures.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"

namespace patchcraft {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view format;
  std::string_view pattern;  // '?' matches any byte.
};

// kV1Signatures and kV1Extensions must not change: they determine which files a run reads when it
// resumes from a version 1 checkpoint.
constexpr Signature kV1Signatures[] = {
    {"jpeg", "\xff\xd8\xff"},
    {"png", "\x89PNG"},
    {"webp", "RIFF????WEBP"},
    {"gif", "GIF87a"},
    {"gif", "GIF89a"},
    {"bmp", "BM?????????????\0\0\0"sv},  // The size of the DIB header is below 256.
    {"camera raw", "II*\0????CR"sv},
    {"camera raw", "????ftypcrx "},
    {"tiff", "II*\0"sv},
    {"tiff", "MM\0*"sv},
    {"tiff", "II+\0"sv},
    {"tiff", "MM\0+"sv},
    {"JPEG XL", "\xff\x0a"},
    {"JPEG XL", "\0\0\0\x0cJXL "sv},
    {"JPEG 2000", "\0\0\0\x0cjP  "sv},
    {"Photoshop", "8BPS\0"sv},
    {"OpenEXR", "v/1\x01"},
    {"PPM", "P6\n"},
    {"PGM", "P5\n"},
};

constexpr Signature kPostV1Signatures[] = {
    {"camera raw", "II\x1a\0\0\0HEAPCCDR"sv},
    {"camera raw", "FUJIFILMCCD-RAW"},
    {"camera raw", "IIR?\x08\0\0\0"sv},
    {"camera raw", "MMOR\0"sv},
    {"camera raw", "IIU\0"sv},
    {"camera raw", "FOVb?\0"sv},
    {"camera raw", "\0MRM"sv},
    {"JPEG 2000", "\xff\x4f\xff\x51"},
    {"JPEG XR", "II\xbc\x01"},
    {"BPG", "BPG\xfb"},
    {"QOI", "qoif\0"sv},
    {"DDS", "DDS |\0"sv},
    {"GIMP", "gimp xcf "},
    {"Radiance HDR", "#?RADIANCE\n"},
    {"Radiance HDR", "#?RGBE\n"},
    {"FITS", "SIMPLE  = "},
    {"PAM", "P7\nWIDTH"},
};

constexpr std::string_view kV1Extensions[] = {
    ".jpg",  ".jpeg", ".jpe",  ".jfif", ".mpo", ".png", ".apng", ".webp", ".heic", ".heif", ".hif",
    ".avif", ".tif",  ".tiff", ".bmp",  ".gif", ".jxl", ".jp2",  ".psd",  ".ppm",  ".pgm",  ".pbm",
    ".pnm",  ".tga",  ".exr",  ".dng",  ".cr2", ".cr3", ".nef",  ".arw",  ".raf",  ".orf",  ".rw2"};

// No decoder reads these. They are listed so that such a file is reported instead of skipped.
constexpr std::string_view kPostV1Extensions[] = {
    ".j2k", ".j2c", ".jpf", ".jpx",  ".jxr", ".wdp",  ".jls", ".bpg", ".qoi", ".psb",  ".xcf",
    ".kra", ".ora", ".svg", ".svgz", ".ico", ".icns", ".pcx", ".dds", ".ktx", ".ktx2", ".sgi",
    ".ras", ".dpx", ".dcm", ".fits", ".pam", ".pfm",  ".xbm", ".xpm", ".crw", ".nrw",  ".sr2",
    ".srf", ".rwl", ".pef", ".srw",  ".x3f", ".mrw",  ".3fr", ".iiq", ".erf", ".kdc"};

bool matches_pattern(std::string_view prefix, std::string_view pattern) {
  return prefix.size() >= pattern.size() &&
         std::equal(pattern.begin(), pattern.end(), prefix.begin(), [](char expected, char actual) {
           return expected == '?' || expected == actual;
         });
}

// HEIC and AVIF share their container format with videos. The first box lists four-letter "brands".
std::string_view identify_by_brand(std::string_view prefix) {
  if (!matches_pattern(prefix, "\0\0\0?ftyp"sv)) return {};
  const std::string_view box = prefix.substr(0, static_cast<uint8_t>(prefix[3]));
  const auto has_brand = [&](std::string_view brand) { return box.contains(brand); };
  if (has_brand("avif") || has_brand("avis")) return "avif";
  if (has_brand("heic") || has_brand("heix") || has_brand("mif1") || has_brand("msf1"))
    return "heic";
  return {};
}

std::string_view find_signature(std::string_view prefix, std::span<const Signature> signatures) {
  for (const Signature& signature : signatures) {
    if (matches_pattern(prefix, signature.pattern)) return signature.format;
  }
  return {};
}

std::string get_extension(const std::string& path) {
  return to_lower_case(std::filesystem::path(path).extension().string());
}

}  // namespace

std::string_view identify_format(std::span<const uint8_t> prefix) {
  const std::string_view text = as_text(prefix).substr(0, kSignatureSize);
  std::string_view format = find_signature(text, kV1Signatures);
  if (format.empty()) format = find_signature(text, kPostV1Signatures);
  return format.empty() ? identify_by_brand(text) : format;
}

bool has_image_extension(const std::string& path) {
  const std::string extension = get_extension(path);
  return std::ranges::contains(kV1Extensions, extension) ||
         std::ranges::contains(kPostV1Extensions, extension);
}

bool is_image_file_v1(const std::string& path) {
  if (std::ranges::contains(kV1Extensions, get_extension(path))) return true;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  const auto has_v1_signature = [&] {
    InputFile file(path);
    const std::string_view prefix = as_text(file.read_prefix(kSignatureSize));
    return !find_signature(prefix, kV1Signatures).empty() || !identify_by_brand(prefix).empty();
  };
  return catch_file_error(has_v1_signature).value_or(true);  // An unreadable file counts.
}

}  // namespace patchcraft
