// Writes the data set of `make demo`. A "real" image is a procedural scene with sensor noise. A
// "fake" one is such an image upsampled from half its size, as in a generator's last layers.

#include <algorithm>
#include <cmath>
#include <format>

#include "base/files.h"
#include "base/random.h"
#include "data/image/decode.h"
#include "data/image/distortions.h"

namespace {

using namespace patchcraft;

constexpr int64_t kImageSize = 192;

// Random colours on a grid_size x grid_size grid, interpolated to the image size.
Image generate_smooth_noise(int64_t grid_size, Random& random) {
  Image grid(grid_size, grid_size);
  for (uint8_t& byte : grid.bytes()) byte = random.sample_uniform_int(256);
  return resize_image(grid, kImageSize, kImageSize);
}

Image generate_scene(Random& random) {
  Image image = generate_smooth_noise(3, random);
  const Image detail = generate_smooth_noise(24 + random.sample_uniform_int(72), random);
  const Image roughness = generate_smooth_noise(4, random);
  const double noise_stddev = random.sample_uniform(1, 4);
  for (size_t i = 0; i < image.bytes().size(); ++i) {
    const double texture =
        std::max(roughness.bytes()[i / 3 * 3] - 100, 0) / 155.0 * (detail.bytes()[i] - 128);
    image.bytes()[i] = std::clamp<int64_t>(
        std::lround(image.bytes()[i] + texture + noise_stddev * random.sample_normal()), 0, 255);
  }
  return image;
}

void write_images(const std::string& directory, int count, bool is_fake, Random& random) {
  make_directories(directory);
  for (int i = 0; i < count; ++i) {
    Image image = generate_scene(random);
    if (is_fake) image = resize_image(scale_image(image, 0.5), kImageSize, kImageSize);
    write_file(std::format("{}/{:03}.png", directory, i), encode_png(image));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: demo_data DIRECTORY");
  Random random(0);
  for (const auto& [split, count] : {std::pair{"train", 100}, {"val", 20}, {"test", 5}}) {
    write_images(std::format("{}/{}/real", argv[1], split), count, false, random);
    write_images(std::format("{}/{}/fake", argv[1], split), count, true, random);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
