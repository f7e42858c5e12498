#include "patchcraft/models/paper/augmentation.h"

#include <utility>

#include "data/image/distortions.h"

namespace patchcraft {

int sample_jpeg_quality(const AugmentationConfig& config, Random& random) {
  return static_cast<int>(config.jpeg_min +
                          random.sample_uniform_int(config.jpeg_max - config.jpeg_min + 1));
}

Image augment_image(Image image, const AugmentationConfig& config, Random& random) {
  image = remove_alpha(std::move(image));
  if (random.sample_uniform() < config.downsample_probability)
    image = scale_image(image, random.sample_uniform(config.downsample_min, config.downsample_max));
  if (random.sample_uniform() < config.blur_probability)
    image = apply_gaussian_blur(image, random.sample_uniform(config.blur_min, config.blur_max));
  if (random.sample_uniform() < config.jpeg_probability)
    image = apply_jpeg_compression(image, sample_jpeg_quality(config, random));
  return image;
}

}  // namespace patchcraft
