// Convolution weights, transformed and rearranged ("packed") for the Winograd kernels.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "kernels/shapes.h"
#include "kernels/simd/winograd.h"

namespace patchcraft::kernels::simd {

// The output channel count must be a multiple of this, the lane count of the widest vector.
inline constexpr int64_t kChannelBlock = 16;

// The bits of an edge mask: the image edges that a pixel is on. An interior pixel has the mask 0.
enum Edge { kTop = 1, kBottom = 2, kLeft = 4, kRight = 8 };
inline constexpr int kEdgeMaskCount = 16;

// A convolution with stride 1 and "same" padding.
struct ConvWeights {
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t size = 0;          // The kernel's height and width.
  std::vector<double> bias;  // [out]

  // Each is [size, size, in, out]. Either one kernel, or one per edge mask if border pixels have
  // their own kernels (see fold.h).
  std::vector<std::vector<double>> kernels;
};

// Whether the Winograd kernels support this convolution.
bool supports_conv(int64_t out_channels, ConvGeometry geometry);

// 2-D Winograd needs a multiple of kChannelBlock input channels, and is accurate enough only for
// 3x3. All other convolutions use 1-D Winograd.
constexpr bool supports_winograd_2d(int64_t size, int64_t in_channels) {
  return size == 3 && in_channels % kChannelBlock == 0;
}

inline bool supports_winograd_2d(const ConvWeights& conv) {
  return supports_winograd_2d(conv.size, conv.in_channels) && conv.kernels.size() == 1;
}

// A float buffer that is aligned for any vector instruction.
class AlignedFloats {
 public:
  AlignedFloats() = default;
  explicit AlignedFloats(int64_t count) : bytes_(count * sizeof(float)) {}  // Uninitialized.

  float* data() { return reinterpret_cast<float*>(bytes_.data()); }
  const float* data() const { return reinterpret_cast<const float*>(bytes_.data()); }
  int64_t size() const { return static_cast<int64_t>(bytes_.size() / sizeof(float)); }

  // Grows the buffer to at least `count` floats. Growing discards the contents.
  float* reserve(int64_t count) {
    if (count > size()) *this = AlignedFloats(count);
    return data();
  }

 private:
  Buffer bytes_;
};

// `training` is the forward pass of training, and `gradient` is the backward pass.
enum class Pass { inference, training, gradient };

struct PackedConv {
  // `width`, the image width, selects the tile size for Pass::gradient only.
  PackedConv(const ConvWeights& weights, Pass pass, int64_t width = 0);

  bool uses_winograd_2d() const {
    return supports_winograd_2d(size, in_channels) && !has_border_kernels();
  }
  bool has_border_kernels() const { return border_kernels[kTop].size() > 0; }

  int64_t get_transformed_size() const;

  // The gradient of the kernel [size, size, in, out], given that of `transformed`.
  std::vector<double> compute_kernel_gradient(
      const std::vector<double>& transformed_gradient) const;

  int64_t in_channels;
  int64_t out_channels;
  int64_t size;
  Pass pass;
  int tile;  // The tile size m; see winograd.h.
  AlignedFloats bias;

  // 2-D Winograd: G g G^T as [point, point, in, out]. 1-D: G g as [point, size, in, out].
  AlignedFloats transformed;

  // [size, size, in, out] per edge mask; all empty if border pixels use the interior kernel.
  std::array<AlignedFloats, kEdgeMaskCount> border_kernels;
};

}  // namespace patchcraft::kernels::simd
