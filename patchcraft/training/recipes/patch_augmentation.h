// The augmentation of the recipe "robust".
//
// In any collection, most photographs have been JPEG-compressed and most generated images have not,
// and a network learns that shortcut first. So each patch gets its own random sequence of
// augmentations, independent of its class.
#pragma once

#include "patchcraft/models/paper/augmentation.h"

namespace patchcraft {

// Returns `patch_count` augmented patches from random positions, stacked vertically, without alpha.
Image sample_augmented_patches(Image image, int64_t patch_size, int64_t patch_count,
                               const AugmentationConfig& config, Random& random);

}  // namespace patchcraft
