// Folds a bank of 5x5 filters and the following 3x3 convolution into one 7x7 convolution.
//
// Each position k of the 3x3 kernel, combined with the filters, is a 5x5 "partial kernel" on the
// pixels:
//
//     partial_kernels[k, u, v, c, o] =
//         sum over f of filters[f, u, v] * weight[o, filter_count * c + f, k]
//
// The 7x7 kernel is the sum of the partial kernels, each shifted by its position. That is wrong for
// border pixels: a position in the padding should read zeros, but the 7x7 kernel reads the filters'
// response to the image edge. This error is computed separately as the border correction, and
// subtracted.
#pragma once

#include "kernels/cuda/tiles.cuh"

namespace patchcraft::kernels::cuda {

constexpr int kFoldedSize = kFilterSize + 2;

// One value per channel and border pixel: [image, slot, channel]. The slots are the top row, the
// bottom row, the left column and the right column, so a corner has two slots with equal values.
struct Border {
  ImageShape32 shape;
  float* values;

  __host__ __device__ int slot_count() const { return 2 * (shape.width + shape.height); }

  __device__ int y(int slot) const {
    if (slot < 2 * shape.width) return slot < shape.width ? 0 : shape.height - 1;
    return (slot - 2 * shape.width) % shape.height;
  }
  __device__ int x(int slot) const {
    if (slot < 2 * shape.width) return slot % shape.width;
    return slot < 2 * shape.width + shape.height ? 0 : shape.width - 1;
  }

  // Returns the pixel's first channel, or null for an interior pixel.
  __device__ float* find_pixel(int image, int y, int x) const {
    int slot = -1;
    if (x == shape.width - 1) slot = 2 * shape.width + shape.height + y;
    if (x == 0) slot = 2 * shape.width + y;
    if (y == shape.height - 1) slot = shape.width + x;
    if (y == 0) slot = x;
    return slot < 0 ? nullptr : values + (int64_t{image} * slot_count() + slot) * shape.channels;
  }
};

struct FoldedConv {
  DeviceArray<float> kernel;      // [7, 7, color, out], for inputs in 0..255.
  DeviceArray<float> correction;  // The values of a Border.
};

FoldedConv fold_filter_bank(const BlockConv& conv);

// Computes the gradient of conv.weight from that of FoldedConv::kernel.
void fold_filter_bank_backward(const BlockConv& conv, const OutputGradient& grad_z,
                               const double* grad_kernel, float* gradient);

}  // namespace patchcraft::kernels::cuda
