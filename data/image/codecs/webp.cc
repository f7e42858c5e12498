#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>

#include <algorithm>
#include <stdexcept>

#include "data/image/codecs/codecs.h"

namespace patchcraft::codecs {
namespace {

void check_status(VP8StatusCode status) {
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) throw std::runtime_error(kTruncatedError);
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != VP8_STATUS_OK) throw std::runtime_error(kDamagedError);
}

void decode_first_frame(Bytes bytes, Image& canvas) {
  const WebPData data{bytes.data(), bytes.size()};
  const UniqueHandle<WebPAnimDecoder, WebPAnimDecoderDelete> decoder(
      WebPAnimDecoderNew(&data, nullptr));
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &timestamp) == 0) {
    throw std::runtime_error("the animation is truncated or damaged");
  }
  std::copy_n(rgba, canvas.bytes().size(), canvas.pixel(0));
}

}  // namespace

DecodedImage decode_webp(Bytes bytes, const DecodeLimits& limits) {
  WebPDecoderConfig config;
  if (WebPInitDecoderConfig(&config) == 0)
    throw std::runtime_error("libwebp's ABI version differs from that of its headers");
  check_status(WebPGetFeatures(bytes.data(), bytes.size(), &config.input));
  const bool is_animated = config.input.has_animation != 0;
  check_size_and_reserve(config.input.width, config.input.height, is_animated ? 12 : 8, limits);

  Image image(config.input.width, config.input.height, is_animated || config.input.has_alpha != 0);
  if (is_animated) {
    decode_first_frame(bytes, image);
    return {.image = std::move(image), .note = kFirstFrameNote};
  }
  config.output.colorspace = image.has_alpha() ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {image.pixel(0), static_cast<int>(image.row_size()), image.bytes().size()};
  check_status(WebPDecode(bytes.data(), bytes.size(), &config));
  return {std::move(image)};
}

}  // namespace patchcraft::codecs

namespace patchcraft {

std::string encode_webp(const Image& image, int quality) {
  uint8_t* bytes = nullptr;
  const size_t size = WebPEncodeRGB(
      image.pixel(0), static_cast<int>(image.width()), static_cast<int>(image.height()),
      static_cast<int>(image.row_size()), static_cast<float>(quality), &bytes);
  const codecs::UniqueHandle<uint8_t, WebPFree> guard(bytes);
  if (size == 0) throw std::runtime_error("libwebp cannot encode the image");
  return {bytes, bytes + size};
}

}  // namespace patchcraft
