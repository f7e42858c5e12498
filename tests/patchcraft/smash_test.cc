#include "patchcraft/models/paper/smash.h"

#include <algorithm>
#include <cstdlib>

#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

// Equation 1, as the paper writes it.
int64_t compute_reference_diversity(const Image& image, Position corner, int64_t size) {
  int64_t sum = 0;
  for (int64_t c = 0; c < 3; ++c) {
    const auto get_value = [&](int64_t i, int64_t j) {
      return int{image.pixel(corner.y + i, corner.x + j)[c]};
    };
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j + 1 < size; ++j) {
        sum += std::abs(get_value(i, j) - get_value(i, j + 1)) +
               std::abs(get_value(j, i) - get_value(j + 1, i));
        if (i + 1 == size) continue;
        sum += std::abs(get_value(i, j) - get_value(i + 1, j + 1)) +
               std::abs(get_value(i + 1, j) - get_value(i, j + 1));
      }
    }
  }
  return sum;
}

template <typename Predicate>
bool is_true_in_square(int64_t size, const Predicate& predicate) {
  for (int64_t i = 0; i < size * size; ++i) {
    if (!predicate(i % size, i / size)) return false;
  }
  return true;
}

TEST_CASE("texture diversity is equation 1") {
  for (const int64_t size : {2, 3, 7, 16, 32, 64}) {
    const Image patch = make_random_image(size, size, size);
    CHECK(compute_texture_diversity(patch.pixel(0), size) ==
          compute_reference_diversity(patch, {0, 0}, size));
  }
  Image checkerboard(1024, 1024);  // The largest sum that can occur.
  fill_pixels(checkerboard, [](int64_t x, int64_t y, int64_t) { return (x + y) % 2 * 255; });
  CHECK(compute_texture_diversity(checkerboard.pixel(0), 1024) ==
        int64_t{255} * 3 * 2 * 1024 * 1023);
}

TEST_CASE("the poor mosaic has the lowest third ascending, the rich the highest descending") {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const ModelConfig config = seed < 2 ? ModelConfig{} : ModelConfig{8, 24};
    const Image image = make_random_image(70, 45, seed, /*has_alpha=*/seed % 2 == 1);
    const View view = smash_and_reconstruct(image, {image, config.patch_size, config.patch_size},
                                            config, Random(seed));
    REQUIRE(view.patches.size() == (seed < 2 ? 192 : 27));
    CHECK(std::is_sorted(view.patches.begin(), view.patches.end(),
                         [](const Patch& a, const Patch& b) { return a.diversity < b.diversity; }));
    const auto contains_patch = [&](const Image& mosaic, int64_t cell, const Patch& patch) {
      CHECK(patch.diversity ==
            compute_reference_diversity(image, patch.position, config.patch_size));
      const int64_t grid_size = config.mosaic_size / config.patch_size;
      return is_true_in_square(config.patch_size, [&](int64_t x, int64_t y) {
        const uint8_t* source = image.pixel(patch.position.y + y, patch.position.x + x);
        return std::equal(source, source + 3,
                          mosaic.pixel(cell / grid_size * config.patch_size + y,
                                       cell % grid_size * config.patch_size + x));
      });
    };
    for (int64_t cell = 0; cell < config.count_patches_per_mosaic(); ++cell) {
      CHECK(contains_patch(view.inputs[0], cell, view.patches[cell]));
      CHECK(contains_patch(view.inputs[1], cell, view.patches.rbegin()[cell]));
    }
  }
}

TEST_CASE("positions are sampled uniformly, and the sort by diversity is stable") {
  Image flat(34, 33);
  fill_pixels(flat, [](int64_t, int64_t, int64_t) { return 7; });
  const PatchPositions positions(flat, 32, 32);
  int counts[2][3] = {};
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Random reference_random(seed);
    for (const Patch& patch : smash_and_reconstruct(flat, positions, {}, Random(seed)).patches) {
      REQUIRE(patch.position.y * 3 + patch.position.x == reference_random.sample_uniform_int(6));
      ++counts[patch.position.y][patch.position.x];
    }
  }
  for (int i = 0; i < 6; ++i) CHECK(std::abs(counts[i / 3][i % 3] - 320) < 60);
}

TEST_CASE("the random number sequence is fixed, because every logit depends on it") {
  Random random(1, 2);
  CHECK(random.generate_u64() == 15201566595796281265U);
  CHECK(random.sample_uniform_int(1000) == 898);
}

TEST_CASE("patch positions are exactly the squares without a transparent pixel") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const int64_t size = 2 + random.sample_uniform_int(5);
    Image image(1 + random.sample_uniform_int(30), 1 + random.sample_uniform_int(30),
                /*has_alpha=*/true);
    const int64_t transparency_period = 5 + random.sample_uniform_int(200);
    fill_pixels(image, [&](int64_t, int64_t, int64_t) {
      return random.sample_uniform_int(transparency_period) == 0 ? 127 : 128;
    });
    const PatchPositions positions(image, size, size);
    int64_t index = 0;
    for (int64_t y = 0; y + size <= image.height(); ++y) {
      for (int64_t x = 0; x + size <= image.width(); ++x) {
        const auto is_opaque = [&](int64_t dx, int64_t dy) {
          return image.pixel(y + dy, x + dx)[3] == 128;
        };
        if (!is_true_in_square(size, is_opaque)) continue;
        const Position position = positions.at(index++);
        REQUIRE((position.x == x && position.y == y));
      }
    }
    CHECK(positions.size() == index);
  }
}

}  // namespace
}  // namespace patchcraft::tests
