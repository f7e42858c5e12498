// Folds the linear operations before and after a convolution into its weights. The arithmetic is
// f64; PackedConv rounds the result once.
#pragma once

#include "kernels/fused.h"
#include "kernels/simd/packed_conv.h"

namespace patchcraft::kernels::simd {

// Combines the block's filter bank, its convolution and, if `with_norm`, BatchNorm with the running
// statistics into one convolution. A filter bank requires a 3x3 convolution.
//
// The 3x3 convolution pads the *filtered* image with zeros, whereas the folded convolution would
// read the filters' response to the padding. So each border pixel uses a border kernel, folded from
// only the positions of the 3x3 kernel that are inside the image.
ConvWeights fold_block(const FusedBlock& block, bool with_norm);

// Computes the gradient of block.weight from that of fold_block(block, false).
void fold_block_backward(const FusedBlock& block, const ConvWeights& grad_folded,
                         float* grad_weight);

// The convolution that maps the output gradient of `conv` to its input gradient: the kernel rotated
// by 180 degrees, with input and output channels swapped and no bias.
ConvWeights transpose_conv(const ConvWeights& conv);

}  // namespace patchcraft::kernels::simd
