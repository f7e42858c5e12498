// Section 3.2 of the paper: the fixed high-pass filters.
#pragma once

#include "engine/tensor.h"

namespace patchcraft {

// Returns the 30 filters of the spatial rich model (SRM; Fridrich and Kodovsky, 2012) as f32
// [30, 1, 5, 5], in the order of the authors' checkpoint. Each computes the residual between a
// pixel and its prediction from its neighbours, which suppresses the image content and keeps the
// noise.
Tensor make_srm_filters();

}  // namespace patchcraft
