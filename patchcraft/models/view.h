// A view is one random sample of patches from an image, arranged as the inputs of a network.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/image/image.h"
#include "patchcraft/models/patch_positions.h"

namespace patchcraft {

struct Patch {
  Position position;  // Of the top left corner, in the source image.
  int64_t diversity;  // The sum of the absolute differences between neighbouring pixels.
};

// Returns the number of differences in Patch::diversity: four directions and three channels.
constexpr int64_t count_diversity_terms(int64_t patch_size) {
  return 3 * (2 * patch_size * (patch_size - 1) + 2 * (patch_size - 1) * (patch_size - 1));
}

struct View {
  // One RGB mosaic per network input: a square grid of patches, mosaic_size pixels wide.
  std::vector<Image> inputs;

  // origins[i][j] is the position in the source image of patch j of inputs[i], in row-major order.
  std::vector<std::vector<Position>> origins = {};

  // All sampled patches, including those that are in no mosaic.
  std::vector<Patch> patches = {};
};

// Returns a view with one input and no positions, which is enough for scoring and training.
View make_view(Image input);

// The text that a report shows with a figure.
struct Caption {
  std::string title;  // A few words of ASCII.
  std::string text;
};

// Describes the views of one architecture, so that commands and reports work with any of them.
struct ViewLayout {
  struct Input {
    std::string name;  // `patchcraft smash` writes NAME.png.
    Caption caption;
  };

  // The network scores each square tile of this size in a mosaic independently, and a view's logit
  // is the mean over the tiles. It is mosaic_size in the paper's network, and patch_size in
  // models/patchwise/, the network of the built-in model.
  int64_t tile_size;

  std::vector<Input> inputs;
  Caption patch_caption;             // For the source image with the patches outlined.
  Caption fingerprint_caption = {};  // For a layer output named "fingerprint" of the input's size.
};

// Applies the rules of the paper's benchmark: drops the alpha channel, and resizes an image whose
// width or height is under `patch_size` to patch_size x patch_size.
Image remove_alpha_and_ensure_min_size(Image image, int64_t patch_size);

}  // namespace patchcraft
