#include "data/image/distortions.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <limits>
#include <numbers>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/text.h"
#include "data/image/decode.h"

namespace patchcraft {
namespace {

// ---- Resizing, in Pillow's fixed-point arithmetic

constexpr int kFractionBits = 22;
constexpr int32_t kRoundingOffset = 1 << (kFractionBits - 1);

// The weights of the input pixels from `first_index` on, for one output pixel along one axis.
struct FilterWindow {
  int64_t first_index;
  std::vector<int32_t> weights;
};

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

// `distance` is in pixels of the lower-resolution image.
double compute_filter_weight(Resampling filter, double distance) {
  if (filter == Resampling::bilinear) return std::max(1 - std::abs(distance), 0.0);
  return std::abs(distance) < 3 ? sinc(distance) * sinc(distance / 3) : 0;
}

FilterWindow compute_filter_window(int64_t position, int64_t input_size, int64_t output_size,
                                   Resampling filter) {
  const double scale = static_cast<double>(input_size) / static_cast<double>(output_size);
  const double filter_scale = std::max(scale, 1.0);
  const double support = (filter == Resampling::bilinear ? 1 : 3) * filter_scale;
  const double center = (static_cast<double>(position) + 0.5) * scale;
  const auto round_to_int = [](double value) {
    return static_cast<int64_t>(std::floor(value + 0.5));
  };
  FilterWindow window{std::max<int64_t>(round_to_int(center - support), 0), {}};
  std::vector<double> weights;
  for (int64_t i = window.first_index; i < std::min(round_to_int(center + support), input_size);
       ++i) {
    weights.push_back(compute_filter_weight(
        filter, (static_cast<double>(i) - center + 0.5) * (1 / filter_scale)));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights)
    window.weights.push_back(round_to_int(weight / total * (1 << kFractionBits)));
  return window;
}

uint8_t clamp_to_byte(int32_t sum) {
  return std::clamp(sum >> kFractionBits, 0, 255);
}

Image resize_width(const Image& image, int64_t width, Resampling filter) {
  std::vector<FilterWindow> windows;
  for (int64_t x = 0; x < width; ++x)
    windows.push_back(compute_filter_window(x, image.width(), width, filter));
  Image result(width, image.height());
  for (int64_t y = 0; y < image.height(); ++y) {
    uint8_t* out = result.pixel(y);
    const uint8_t* row = image.pixel(y);
    for (const FilterWindow& window : windows) {
      int32_t sums[3] = {kRoundingOffset, kRoundingOffset, kRoundingOffset};
      const uint8_t* in = row + 3 * window.first_index;
#ifndef __clang__
#pragma GCC novector  // There are too few weights for vectorization to pay off.
#endif
      for (const int32_t weight : window.weights) {
        for (int32_t& sum : sums) sum += weight * *in++;
      }
      for (const int32_t sum : sums) *out++ = clamp_to_byte(sum);
    }
  }
  return result;
}

// SSE2, the baseline of x86-64, has no vector instruction for these 32-bit products.
#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("avx2", "default")]]
#endif
Image resize_height(const Image& image, int64_t height, Resampling filter) {
  Image result(image.width(), height);
  std::vector<int32_t> sums;
  for (int64_t y = 0; y < height; ++y) {
    const FilterWindow window = compute_filter_window(y, image.height(), height, filter);
    sums.assign(image.row_size(), kRoundingOffset);
    const uint8_t* in = image.pixel(window.first_index);
    for (const int32_t weight : window.weights) {
      for (int32_t& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, result.pixel(y), clamp_to_byte);
  }
  return result;
}

// ---- Blurring
//
// SciPy truncates each pass to an integer, so in a constant region the last bit of a sum decides
// between 200 and 199. All additions are therefore in SciPy's order, and the Makefile compiles this
// file without fused multiply-add.

// NumPy's pairwise summation for up to 128 values: eight partial sums, then the remainder.
double sum_in_numpy_order(const std::vector<double>& values) {
  const size_t unrolled_count = values.size() / 8 * 8;
  double lanes[8] = {};
  for (size_t i = 0; i < unrolled_count; ++i) lanes[i % 8] += values[i];
  const double sum = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
                     ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  return std::accumulate(values.begin() + static_cast<ptrdiff_t>(unrolled_count), values.end(),
                         sum);
}

// Returns the normalized weights for the distances 0 to radius.
std::vector<double> compute_gaussian_weights(double sigma) {
  const auto radius = static_cast<int>(std::floor(4 * sigma + 0.5));
  if (radius == 0) return {1};
  std::vector<double> weights;
  for (int x = -radius; x <= radius; ++x)
    weights.push_back(std::exp(-0.5 / (sigma * sigma) * (x * x)));
  const double total = sum_in_numpy_order(weights);
  for (double& weight : weights) weight /= total;
  return {weights.begin() + radius, weights.end()};
}

// SciPy's "reflect" border mode: d c b a | a b c d | d c b a
int64_t reflect_index(int64_t index, int64_t length) {
  const int64_t phase = (index % (2 * length) + 2 * length) % (2 * length);
  return phase < length ? phase : 2 * length - 1 - phase;
}

// get_shifted_row(d) returns the row at distance d. `sums` is scratch space of the row's length.
template <typename GetShiftedRow>
void blur_row(const std::vector<double>& weights, const GetShiftedRow& get_shifted_row,
              std::vector<double>& sums, uint8_t* out) {
  std::transform(get_shifted_row(0), get_shifted_row(0) + sums.size(), sums.begin(),
                 [weight = weights[0]](int byte) { return byte * weight; });
  for (int64_t distance = std::ssize(weights) - 1; distance > 0; --distance) {
    const uint8_t* before = get_shifted_row(-distance);
    const uint8_t* after = get_shifted_row(distance);
    const double weight = weights[distance];
    for (double& sum : sums) sum += (*before++ + *after++) * weight;
  }
  std::ranges::transform(sums, out,
                         [](double sum) { return static_cast<uint8_t>(static_cast<int>(sum)); });
}

void check_rgb(const Image& image) {
  if (image.has_alpha()) throw std::invalid_argument("a distortion requires RGB without alpha");
}

}  // namespace

Image copy_image(const Image& image) {
  Image copy(image.width(), image.height(), image.has_alpha());
  std::ranges::copy(image.bytes(), copy.bytes().begin());
  return copy;
}

Image remove_alpha(Image image) {
  if (!image.has_alpha()) return image;
  Image rgb(image.width(), image.height());
  const uint8_t* in = image.pixel(0);
  for (uint8_t* out = rgb.pixel(0); out != rgb.pixel(rgb.height()); out += 3, in += 4)
    std::copy_n(in, 3, out);
  return rgb;
}

Image resize_image(const Image& image, int64_t width, int64_t height, Resampling filter) {
  check_rgb(image);
  // Each pass rounds, so the order matters. This is Pillow's order since version 13.
  if (image.height() - height > std::max<int64_t>(2 * (image.width() - width), 0))
    return resize_width(resize_height(image, height, filter), width, filter);
  return resize_height(resize_width(image, width, filter), height, filter);
}

Image scale_image(const Image& image, double ratio) {
  const auto scale_size = [&](int64_t size) {
    return std::max<int64_t>(static_cast<int64_t>(static_cast<double>(size) * ratio), 1);
  };
  return resize_image(image, scale_size(image.width()), scale_size(image.height()));
}

Image apply_gaussian_blur(const Image& image, double sigma) {
  check_rgb(image);
  if (!(sigma >= 0 && sigma <= 15))
    throw std::invalid_argument(std::format("blur sigma = {} is outside [0, 15]", sigma));
  const std::vector<double> weights = compute_gaussian_weights(sigma);
  const int64_t radius = std::ssize(weights) - 1;
  const int64_t width = image.width();
  Image result(width, image.height());
  std::vector<double> sums(image.row_size());
  std::vector<uint8_t> padded(3 * (width + 2 * radius));
  uint8_t* const row = padded.data() + 3 * radius;
  for (int64_t y = 0; y < image.height(); ++y) {
    blur_row(
        weights, [&](int64_t d) { return image.pixel(reflect_index(y + d, image.height())); }, sums,
        row);
    for (int64_t d = 1; d <= radius; ++d) {
      for (const int64_t x : {-d, width - 1 + d})
        std::copy_n(row + 3 * reflect_index(x, width), 3, row + 3 * x);
    }
    blur_row(weights, [&](int64_t d) { return row + 3 * d; }, sums, result.pixel(y));
  }
  return result;
}

Image apply_jpeg_compression(const Image& image, int quality) {
  check_rgb(image);
  return decode_image(as_bytes(encode_jpeg(image, quality)), {std::numeric_limits<int64_t>::max()})
      .image;
}

}  // namespace patchcraft
