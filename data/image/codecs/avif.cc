#include <avif/avif.h>

#include <algorithm>
#include <new>
#include <stdexcept>
#include <string>

#include "base/text.h"
#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

void check_result(const avifDecoder& decoder, avifResult result) {
  if (result == AVIF_RESULT_OK) return;
  if (result == AVIF_RESULT_TRUNCATED_DATA) throw std::runtime_error(kTruncatedError);
  std::string message = avifResultToString(result);
  if (decoder.diag.error[0] != '\0') message += ": " + escape_for_terminal(decoder.diag.error);
  throw std::runtime_error(message);
}

UniqueHandle<avifDecoder, avifDecoderDestroy> create_decoder(Bytes bytes) {
  UniqueHandle<avifDecoder, avifDecoderDestroy> decoder(avifDecoderCreate());
  if (!decoder) throw std::bad_alloc();
  decoder->strictFlags = AVIF_STRICT_DISABLED;  // Common encoders omit required boxes.
  decoder->imageDimensionLimit = kMaxDimension;
  check_result(*decoder, avifDecoderSetIOMemory(decoder.get(), bytes.data(), bytes.size()));
  return decoder;
}

}  // namespace

DecodedImage decode_avif(Bytes bytes, const DecodeLimits& limits) {
  const UniqueHandle<avifDecoder, avifDecoderDestroy> decoder = create_decoder(bytes);
  decoder->ignoreExif = AVIF_TRUE;  // Invalid metadata would fail the parse.
  decoder->ignoreXMP = AVIF_TRUE;
  check_result(*decoder, avifDecoderParse(decoder.get()));
  check_size_and_reserve(decoder->image->width, decoder->image->height, /*bytes_per_pixel=*/12,
                         limits);
  // The AV1 stream declares its own size, which libavif checks against this limit.
  decoder->imageSizeLimit =
      std::min<int64_t>(decoder->imageSizeLimit, get_padded_pixel_limit(limits));
  check_result(*decoder, avifDecoderNextImage(decoder.get()));

  const avifImage* frame = decoder->image;
  Image image(frame->width, frame->height, frame->alphaPlane != nullptr);
  avifRGBImage rgb;
  avifRGBImageSetDefaults(&rgb, frame);
  rgb.depth = 8;
  rgb.format = image.has_alpha() ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
  rgb.pixels = image.pixel(0);
  rgb.rowBytes = image.row_size();
  check_result(*decoder, avifImageYUVToRGB(frame, &rgb));
  return {.image = std::move(image), .note = decoder->imageCount > 1 ? kFirstFrameNote : ""};
}

void read_avif_metadata(Bytes bytes, Metadata& metadata) {
  read_c2pa_box(bytes, metadata);
  const UniqueHandle<avifDecoder, avifDecoderDestroy> decoder = create_decoder(bytes);
  check_result(*decoder, avifDecoderParse(decoder.get()));
  const avifImage& image = *decoder->image;
  metadata.set_xmp(as_text({image.xmp.data, image.xmp.size}));
  metadata.add_exif_fields(as_text({image.exif.data, image.exif.size}));
}

}  // namespace patchcraft::codecs
