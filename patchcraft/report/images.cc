#include "patchcraft/report/images.h"

#include <algorithm>
#include <format>

#include "base/text.h"
#include "data/image/decode.h"
#include "data/image/distortions.h"
#include "data/image/file_header.h"
#include "patchcraft/report/page.h"

namespace patchcraft::report {
namespace {

Image composite_on_grey(const Image& image) {
  constexpr int kGrey = 235;
  Image rgb(image.width(), image.height());
  for (int64_t i = 0; i < image.width() * image.height(); ++i) {
    const uint8_t* rgba = image.pixel(0, i);
    for (int c = 0; c < 3; ++c)
      rgb.pixel(0, i)[c] = (rgba[c] * rgba[3] + kGrey * (255 - rgba[3]) + 127) / 255;
  }
  return rgb;
}

std::string encode_base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const std::span<const uint8_t> group = as_bytes(bytes.substr(start, 3));
    uint32_t bits = 0;
    for (size_t i = 0; i < group.size(); ++i) bits |= group[i] << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i)
      text += i <= group.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace

Image resize_to_fit(const Image& image, int64_t size) {
  if (image.has_alpha()) return resize_to_fit(composite_on_grey(image), size);
  const int64_t longer_size = std::max(image.width(), image.height());
  const auto scale_length = [&](int64_t length) {
    return std::max<int64_t>((length * size + longer_size / 2) / longer_size, 1);
  };
  return resize_image(image, scale_length(image.width()), scale_length(image.height()));
}

std::string make_thumbnail(const Image& image, const std::string& path) {
  const Image preview = resize_to_fit(image, /*size=*/128);
  return encode_jpeg(apply_orientation(preview, read_file_header(path).orientation),
                     /*quality=*/65);
}

std::string render_inline_image(std::string_view file_bytes, std::string_view description) {
  return std::format(R"(<img alt="{}" loading="lazy" src="data:image/{};base64,{}">)",
                     escape_html(description), file_bytes.starts_with("\xff\xd8") ? "jpeg" : "png",
                     encode_base64(file_bytes));
}

std::string render_card(const Card& content) {
  return std::format(
      "<figure>{}<figcaption><b class=\"{}\">{}</b><div "
      "class=\"name\">{}</div>{}</figcaption></figure>\n",
      content.thumbnail.empty() ? "<div class=\"blank\"></div>"
                                : render_inline_image(content.thumbnail, ""),
      escape_html(content.css_class), escape_html(content.headline),
      escape_html(escape_filename(content.path)),
      content.detail.empty()
          ? ""
          : std::format("<i>{}</i>", escape_html(escape_filename(content.detail))));
}

}  // namespace patchcraft::report
