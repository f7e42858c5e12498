#include <libheif/heif.h>

#include <algorithm>
#include <array>
#include <format>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"
#include "data/image/codecs/codecs.h"
#include "data/image/containers.h"

namespace patchcraft::codecs {
namespace {

using namespace std::string_view_literals;

void check_status(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  if (error.subcode == heif_suberror_End_of_data) throw std::runtime_error(kTruncatedError);
  std::string message = error.message;
  message.erase(message.find_last_not_of(" \n") + 1);
  if (error.subcode == heif_suberror_Security_limit_exceeded) {
    message += " (the size limits are derived from --max-pixels)";
  } else if (heif_have_decoder_for_format(heif_compression_HEVC) == 0) {
    message += " (libheif has no HEVC decoder; install libheif-plugin-libde265)";
  } else if (heif_get_version_number() < 0x01'12'00'00) {
    message += std::format(" (this is libheif {}; files from newer iPhones need 1.18)",
                           heif_get_version());
  }
  throw std::runtime_error(message);
}

// Since 1.19 libheif checks every coded frame and every allocation against these limits.
void set_security_limits([[maybe_unused]] heif_context* context,
                         [[maybe_unused]] const DecodeLimits& limits) {
#if LIBHEIF_HAVE_VERSION(1, 19, 0)
  heif_security_limits& security_limits = *heif_context_get_security_limits(context);
  security_limits.max_image_size_pixels = get_padded_pixel_limit(limits);
  // A pixel of 16-bit RGBA has 8 bytes, and color conversion holds several copies of the image.
  security_limits.max_memory_block_size = 16 * security_limits.max_image_size_pixels;
#if LIBHEIF_HAVE_VERSION(1, 20, 0)
  security_limits.max_total_memory = 4 * security_limits.max_memory_block_size;
#endif
#endif
}

// Before 1.19, libheif only has a limit per dimension, which would reject panoramas if it were
// derived from `max_pixels`. This function instead limits each dimension of a composite image (a
// grid or an overlay) to `max_dimension`, the larger one in the file header, plus a margin.
void limit_canvas_size([[maybe_unused]] heif_context* context,
                       [[maybe_unused]] int64_t max_dimension) {
#if !LIBHEIF_HAVE_VERSION(1, 19, 0)
  constexpr int kTileMargin = 1024;
  heif_context_set_maximum_image_size_limit(context, static_cast<int>(max_dimension) + kTileMargin);
#endif
}

// An unknown code in the color profile does not affect the stored pixels.
bool is_unknown_color_code(const heif_error& error) {
  return error.subcode == heif_suberror_Unknown_NCLX_color_primaries ||
         error.subcode == heif_suberror_Unknown_NCLX_transfer_characteristics ||
         error.subcode == heif_suberror_Unknown_NCLX_matrix_coefficients;
}

// Without `strict_decoding`, libheif fills an undecodable tile with zeros and only adds a warning.
// Strict decoding also rejects unknown color codes, so such a file is decoded again non-strictly.
UniqueHandle<heif_image, heif_image_release> decode_all_tiles(const heif_image_handle* handle,
                                                              heif_chroma chroma,
                                                              heif_decoding_options& options) {
  UniqueHandle<heif_image, heif_image_release> image;
  const auto decode_pixels = [&](bool is_strict) {
    options.strict_decoding = is_strict ? 1 : 0;
    heif_image* pixels = nullptr;
    const heif_error status =
        heif_decode_image(handle, &pixels, heif_colorspace_RGB, chroma, &options);
    image.reset(pixels);
    return status;
  };
  const heif_error status = decode_pixels(true);
  check_status(is_unknown_color_code(status) ? decode_pixels(false) : status);
  // Fetches all warnings in one call, because older libheif versions ignore the buffer size.
  std::vector<heif_error> warnings(heif_image_get_decoding_warnings(image.get(), 0, nullptr, 0));
  heif_image_get_decoding_warnings(image.get(), 0, warnings.data(), std::ssize(warnings));
  for (const heif_error& warning : warnings) {
    if (!is_unknown_color_code(warning)) check_status(warning);
  }
  return image;
}

// The ftyp box at the start of an image sequence lists the format identifier "msf1". bytes[3] is
// the low byte of the box's big-endian length.
bool is_sequence(Bytes bytes) {
  return as_text(bytes).substr(0, bytes[3]).contains("msf1");
}

Image copy_pixels(const heif_image* decoded, bool has_alpha) {
  int stride = 0;
  const uint8_t* rows = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
  if (rows == nullptr) throw std::runtime_error("libheif returned no interleaved plane");
  Image image(heif_image_get_width(decoded, heif_channel_interleaved),
              heif_image_get_height(decoded, heif_channel_interleaved), has_alpha);
  for (int64_t y = 0; y < image.height(); ++y) {
    std::copy_n(rows + y * stride, image.row_size(), image.pixel(y));
  }
  return image;
}

UniqueHandle<heif_context, heif_context_free> create_context() {
  static const heif_error kInitStatus = heif_init(nullptr);
  check_status(kInitStatus);
  return UniqueHandle<heif_context, heif_context_free>(heif_context_alloc());
}

UniqueHandle<heif_image_handle, heif_image_handle_release> read_primary_image(heif_context* context,
                                                                              Bytes bytes) {
  check_status(
      heif_context_read_from_memory_without_copy(context, bytes.data(), bytes.size(), nullptr));
  heif_image_handle* primary = nullptr;
  check_status(heif_context_get_primary_image_handle(context, &primary));
  return UniqueHandle<heif_image_handle, heif_image_handle_release>(primary);
}

}  // namespace

DecodedImage decode_heif(Bytes bytes, const DecodeLimits& limits) {
  const UniqueHandle<heif_context, heif_context_free> context = create_context();
  set_security_limits(context.get(), limits);
  // The calling thread waits for these threads. With 0 it decodes the tiles itself.
  heif_context_set_max_decoding_threads(context.get(),
                                        limits.thread_count > 1 ? limits.thread_count : 0);
  const auto handle = read_primary_image(context.get(), bytes);
  const heif_image_handle* primary = handle.get();
  // "ispe" is the stored size, before cropping and rotation.
  const int64_t width = heif_image_handle_get_ispe_width(primary);
  const int64_t height = heif_image_handle_get_ispe_height(primary);
  check_size_and_reserve(width, height, /*bytes_per_pixel=*/12, limits);
  limit_canvas_size(context.get(), std::max(width, height));

  const UniqueHandle<heif_decoding_options, heif_decoding_options_free> options(
      heif_decoding_options_alloc());
  // Returns the pixels unrotated, as for every other format, unless the encoder's padding must be
  // cropped: libheif applies either all of a file's transformations or none.
  const int64_t displayed_pixel_count =
      int64_t{heif_image_handle_get_width(primary)} * heif_image_handle_get_height(primary);
  options->ignore_transformations = displayed_pixel_count == width * height ? 1 : 0;
  options->convert_hdr_to_8bit = 1;
  const bool has_alpha = heif_image_handle_has_alpha_channel(primary) != 0;
  const auto decoded = decode_all_tiles(
      primary, has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB, *options);

  Image image = copy_pixels(decoded.get(), has_alpha);
  if (has_alpha && heif_image_handle_is_premultiplied_alpha(primary) != 0)
    unpremultiply_alpha(image);
  return {.image = std::move(image), .note = is_sequence(bytes) ? kFirstFrameNote : ""};
}

void read_heif_metadata(Bytes bytes, Metadata& metadata) {
  read_c2pa_box(bytes, metadata);
  const UniqueHandle<heif_context, heif_context_free> context = create_context();
  const auto handle = read_primary_image(context.get(), bytes);
  std::array<heif_item_id, 16> ids{};
  const int count = heif_image_handle_get_list_of_metadata_block_IDs(handle.get(), nullptr,
                                                                     ids.data(), ids.size());
  for (const heif_item_id id : std::span(ids).first(count)) {
    const size_t size = heif_image_handle_get_metadata_size(handle.get(), id);
    if (size > kMaxMetadataTextBytes) continue;
    std::string block(size, '\0');
    check_status(heif_image_handle_get_metadata(handle.get(), id, block.data()));
    // An EXIF block starts with the offset of its TIFF header.
    if (heif_image_handle_get_metadata_type(handle.get(), id) == "Exif"sv)
      metadata.add_exif_fields(std::string_view(block).substr(4 + read_uint(block, 0, 4)));
    if (heif_image_handle_get_metadata_content_type(handle.get(), id) == "application/rdf+xml"sv)
      metadata.set_xmp(block);
  }
}

}  // namespace patchcraft::codecs
