#include "patchcraft/training/recipes/patch_augmentation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "data/image/decode.h"
#include "data/image/distortions.h"
#include "patchcraft/models/view.h"

namespace patchcraft {
namespace {

// JPEG's largest MCU (minimum coded unit) size in pixels. Augmentation runs on a crop of
// `patch_size + kMcuSize`, and the final random crop randomizes the offset of the block grid.
constexpr int64_t kMcuSize = 16;

// An image whose width and height reach this size is often downsampled until its compression
// artifacts vanish, which turns cameras' JPEG files into examples of uncompressed photographs.
constexpr int64_t kMinLargeImageSize = 1100;

// The probabilities that AugmentationConfig does not set.
constexpr double kLargeDownsampleProbability = 0.5;
constexpr double kUpsampleProbability = 0.04;
constexpr double kPriorJpegProbability = 0.12;
constexpr double kAlignedGridProbability = 0.7;  // Recompression keeps the JPEG block grid.
constexpr double kSharpenProbability = 0.15;
constexpr double kNoiseProbability = 0.08;
constexpr double kGrayscaleProbability = 0.05;
constexpr double kWebpProbability = 0.04;

uint8_t clamp_to_byte(float value) {
  return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.0F, 255.0F));
}

// The coordinates of the crop's corner are multiples of `alignment`.
Image crop_random_square(const Image& image, int64_t size, int64_t alignment, Random& random) {
  const int64_t left =
      alignment * random.sample_uniform_int((image.width() - size) / alignment + 1);
  const int64_t top =
      alignment * random.sample_uniform_int((image.height() - size) / alignment + 1);
  Image crop(size, size);
  for (int64_t y = 0; y < size; ++y)
    std::copy_n(image.pixel(top + y, left), 3 * size, crop.pixel(y));
  return crop;
}

void apply_unsharp_mask(Image& image, double sigma, double amount) {
  const Image blurred = apply_gaussian_blur(image, sigma);
  std::ranges::transform(image.bytes(), blurred.bytes(), image.bytes().begin(),
                         [gain = static_cast<float>(amount)](float x, float blurred_value) {
                           // Both passes of the blur round down, which lowers its result by 1 on
                           // average.
                           return clamp_to_byte(x + gain * (x - blurred_value - 1));
                         });
}

// Triangular noise, drawn per channel or per pixel.
void add_noise(Image& image, double stddev, bool is_per_channel, Random& random) {
  float noise = 0;
  const std::span<uint8_t> bytes = image.bytes();
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (is_per_channel || i % 3 == 0) {
      const double first = random.sample_uniform();  // Uniform minus uniform has variance 1/6.
      noise = static_cast<float>(stddev * std::sqrt(6) * (first - random.sample_uniform()));
    }
    bytes[i] = clamp_to_byte(static_cast<float>(bytes[i]) + noise);
  }
}

void convert_to_grayscale(Image& image) {
  for (uint8_t* rgb = image.pixel(0); rgb != image.pixel(image.height()); rgb += 3)
    std::fill_n(rgb, 3, (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000);
}

class PatchAugmenter {
 public:
  PatchAugmenter(int64_t patch_size, const AugmentationConfig& config, Random& random)
      : patch_size_(patch_size), config_(config), random_(random) {}

  Image sample_patch(const Image& image) {
    return crop_random_square(apply_compression(apply_filters(sample_rescaled_crop(image))),
                              patch_size_, 1, random_);
  }

 private:
  bool sample_bernoulli(double probability) { return random_.sample_uniform() < probability; }

  int sample_quality() { return sample_jpeg_quality(config_, random_); }

  double sample_log_uniform(double min_value, double max_value) {
    return min_value * std::pow(max_value / min_value, random_.sample_uniform());
  }

  double sample_scale(int64_t min_dimension) {
    if (min_dimension >= kMinLargeImageSize && sample_bernoulli(kLargeDownsampleProbability))
      return sample_log_uniform(0.25, 0.5);
    if (sample_bernoulli(config_.downsample_probability))
      return sample_log_uniform(config_.downsample_min, config_.downsample_max);
    return sample_bernoulli(kUpsampleProbability) ? sample_log_uniform(1, 2) : 1;
  }

  // Crops before it resizes, so the cost does not depend on the image's size.
  Image sample_rescaled_crop(const Image& image) {
    const int64_t min_dimension = std::min(image.width(), image.height());
    const int64_t size = std::min(patch_size_ + kMcuSize, min_dimension);
    const int64_t source_size = std::min<int64_t>(
        std::lround(static_cast<double>(size) / sample_scale(min_dimension)), min_dimension);
    Image crop = crop_random_square(
        image, source_size, sample_bernoulli(kAlignedGridProbability) ? kMcuSize : 1, random_);
    if (sample_bernoulli(kPriorJpegProbability))
      crop = apply_jpeg_compression(crop, sample_quality());
    if (source_size == size) return crop;
    return resize_image(crop, size, size,
                        sample_bernoulli(0.5) ? Resampling::bilinear : Resampling::lanczos);
  }

  Image apply_filters(Image image) {
    if (sample_bernoulli(config_.blur_probability))
      image =
          apply_gaussian_blur(image, random_.sample_uniform(config_.blur_min, config_.blur_max));
    if (sample_bernoulli(kSharpenProbability)) {
      const double sigma = random_.sample_uniform(0.5, 1.5);
      apply_unsharp_mask(image, sigma, random_.sample_uniform(0.2, 1.2));
    }
    if (sample_bernoulli(kNoiseProbability)) {
      const double stddev = random_.sample_uniform(0.5, 4);
      add_noise(image, stddev, sample_bernoulli(0.5), random_);
    }
    if (sample_bernoulli(kGrayscaleProbability)) convert_to_grayscale(image);
    return image;
  }

  Image apply_compression(Image image) {
    if constexpr (PATCHCRAFT_HAS_WEBP != 0) {
      if (sample_bernoulli(kWebpProbability))
        return decode_image(as_bytes(encode_webp(image, sample_quality()))).image;
    }
    if (sample_bernoulli(config_.jpeg_probability))
      return apply_jpeg_compression(image, sample_quality());
    return image;
  }

  int64_t patch_size_;
  const AugmentationConfig& config_;
  Random& random_;
};

}  // namespace

Image sample_augmented_patches(Image image, int64_t patch_size, int64_t patch_count,
                               const AugmentationConfig& config, Random& random) {
  image = remove_alpha_and_ensure_min_size(std::move(image), patch_size);
  PatchAugmenter augmenter(patch_size, config, random);
  Image patches(patch_size, patch_size * patch_count);
  for (int64_t top = 0; top < patches.height(); top += patch_size)
    std::ranges::copy(augmenter.sample_patch(image).bytes(), patches.pixel(top));
  return patches;
}

}  // namespace patchcraft
