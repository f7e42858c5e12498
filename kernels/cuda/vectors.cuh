// A thread of the bf16 kernels processes eight channels of a pixel: 16 bytes, the widest load. It
// keeps the same eight channels across pixels, so their constants stay in registers.
#pragma once

#include <cuda_bf16.h>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tensor_cores.h"

namespace patchcraft::kernels::cuda {

constexpr int kVectorSize = 8;

using PackedVector = uint4;  // Eight bf16.

struct alignas(16) Vector {
  float values[kVectorSize];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  __device__ void add(float factor, const Vector& other) {
    for (int i = 0; i < kVectorSize; ++i) values[i] += factor * other[i];
  }
};

template <typename Wide, typename Narrow>
__device__ const Wide& read_as(const Narrow* address) {
  return *reinterpret_cast<const Wide*>(address);
}

template <typename Wide, typename Narrow>
__device__ void write_as(Narrow* address, Wide value) {
  *reinterpret_cast<Wide*>(address) = value;
}

__device__ inline Vector unpack(PackedVector packed) {
  const unsigned pairs[] = {packed.x, packed.y, packed.z, packed.w};
  Vector vector;
  for (int i = 0; i < kVectorSize; ++i)
    vector[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000);
  return vector;
}

__device__ inline unsigned pack_pair(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | unsigned{pair.y} << 16;
}

// Rounds to nearest.
__device__ inline PackedVector pack(const Vector& v) {
  return {pack_pair(v[0], v[1]), pack_pair(v[2], v[3]), pack_pair(v[4], v[5]),
          pack_pair(v[6], v[7])};
}

__device__ inline float round_to_bf16(float value) {
  return __bfloat162float(__float2bfloat16(value));
}

// BatchNorm and the activation function for the eight channels that start at `channel`.
class Activation {
 public:
  __device__ Activation(const ChannelNorm* norm, Clamp clamp, int channel) : clamp_(clamp) {
    for (int i = 0; i < kVectorSize; ++i)
      affines_[i] = norm != nullptr ? norm[channel + i].affine_f32 : Affine<float>{1, 0};
  }

  __device__ Vector operator()(Vector z) const {
    for (int i = 0; i < kVectorSize; ++i) z[i] = clamp_(affines_[i](z[i]));
    return z;
  }

  // Returns the gradient of BatchNorm's output, given that of the activation's output.
  __device__ Vector gradient(const Vector& z, Vector grad_output) const {
    for (int i = 0; i < kVectorSize; ++i)
      grad_output[i] = clamp_.gradient(affines_[i](z[i]), grad_output[i]);
    return grad_output;
  }

 private:
  Affine<float> affines_[kVectorSize];
  Clamp clamp_;
};

// The two readers convert stored tensors into matrix operands. fetch() is separate from compute()
// so that a thread can have kLoadsInFlight loads outstanding.

class ActivationReader {
 public:
  using Source = ActivationView;
  using Fetched = PackedVector;
  static constexpr int kLoadsInFlight = 6;

  __device__ ActivationReader(const ActivationView& source, int channel)
      : values_(source.values + channel),
        activation_(source.norm, source.activation, channel),
        is_identity_(source.norm == nullptr) {}

  __device__ Fetched fetch(int64_t pixel_offset) const {
    return read_as<PackedVector>(values_ + pixel_offset);
  }
  __device__ PackedVector compute(Fetched z) const {
    if (!is_identity_) z = pack(activation_(unpack(z)));
    return z;
  }

 private:
  const BFloat16* values_;
  Activation activation_;
  bool is_identity_;
};

class GradientReader {
 public:
  using Source = OutputGradient;
  struct Fetched {
    PackedVector z;
    PackedVector grad_output;
  };
  static constexpr int kLoadsInFlight = 3;

  __device__ GradientReader(const OutputGradient& source, int channel)
      : z_(source.output.values + channel),
        grad_output_(source.grad_output + channel),
        activation_(source.output.norm, source.output.activation, channel) {
    for (int i = 0; i < kVectorSize; ++i) formulas_[i] = source.channels[channel + i].formula_f32;
  }

  __device__ Fetched fetch(int64_t pixel_offset) const {
    return {read_as<PackedVector>(z_ + pixel_offset),
            read_as<PackedVector>(grad_output_ + pixel_offset)};
  }
  __device__ PackedVector compute(const Fetched& fetched) const {
    const Vector z = unpack(fetched.z);
    Vector gradient = activation_.gradient(z, unpack(fetched.grad_output));
    for (int i = 0; i < kVectorSize; ++i) gradient[i] = formulas_[i](gradient[i], z[i]);
    return pack(gradient);
  }

 private:
  const BFloat16* z_;
  const BFloat16* grad_output_;
  Activation activation_;
  BatchNormGradient<float> formulas_[kVectorSize];
};

// One thread's partial ChannelSums. They have a few hundred terms, for which f32 is accurate
// enough.
class VectorSums {
 public:
  __device__ void add(const Vector& term, const Vector& z) {
    for (int i = 0; i < kVectorSize; ++i) {
      sum_[i] += term[i];
      sum_times_input_[i] += term[i] * z[i];
    }
  }

  // All lanes of a warp must call this; lane i holds channel vector i % vector_count. Reduces over
  // the lanes with the same vector, and writes vector_count * kVectorSize sums.
  __device__ void write_warp_totals(int vector_count, ChannelSum* totals) {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) {
      for (int distance = kWarpSize / 2; distance >= vector_count; distance /= 2) {
        sum_[i] += __shfl_xor_sync(0xffffffff, sum_[i], distance);
        sum_times_input_[i] += __shfl_xor_sync(0xffffffff, sum_times_input_[i], distance);
      }
      if (lane < vector_count) totals[lane * kVectorSize + i] = {sum_[i], sum_times_input_[i]};
    }
  }

 private:
  Vector sum_ = {};
  Vector sum_times_input_ = {};
};

// kFusedPool at output (y, x), where get_value(row, column) returns an input Vector.
template <typename GetValue>
__device__ Vector compute_pooled(int y, int x, const GetValue& get_value) {
  Vector mean = {};
#pragma unroll
  for (int kernel_index = 0; kernel_index < 9; ++kernel_index)
    mean.add(1.0F / 9, get_value(2 * y - 1 + kernel_index / 3, 2 * x - 1 + kernel_index % 3));
  return mean;
}

inline int64_t count_bf16_bytes(const ImageShape& shape) {
  return shape.size() * static_cast<int64_t>(sizeof(BFloat16));
}

}  // namespace patchcraft::kernels::cuda
