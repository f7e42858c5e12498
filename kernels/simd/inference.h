// The SIMD convolution for inference. It applies the activation and the pooling (the epilogue) to
// each output while the output is still in cache.
#pragma once

#include "kernels/formulas.h"
#include "kernels/simd/packed_conv.h"

namespace patchcraft::kernels::simd {

struct Epilogue {
  Clamp activation;
  bool has_pool = false;
};

// With f(x) = activation(conv(x)): output = f(input), minus f(subtrahend_input) if subtrahend_input
// is not null, and then pooled if epilogue.has_pool. `conv` is packed for Pass::inference.
void conv2d(const PackedConv& conv, const Epilogue& epilogue, const ImageShape& shape,
            const float* input, const float* subtrahend_input, float* output);

}  // namespace patchcraft::kernels::simd
