// The general CUDA kernels: every entry of KernelTable, for any shape, in f32. The files mirror
// those in kernels/eigen/. All pointers are to device memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "kernels/kernel_table.h"

namespace patchcraft::kernels::cuda {

// register_NAME_kernels is defined in NAME.cu.
void register_pointwise_kernels(KernelTable& table);
void register_matrix_kernels(KernelTable& table);
void register_reduction_kernels(KernelTable& table);
void register_conv_kernels(KernelTable& table);
void register_pool_kernels(KernelTable& table);
void register_optimizer_kernels(KernelTable& table);

// ---- pointwise.cu: the kernels in DeviceRuntime

void fill(int64_t count, float value, float* output);
void convert_to_bf16(int64_t count, const float* input, BFloat16* output);
void convert_to_f32(int64_t count, const BFloat16* input, float* output);

// ---- reduction.cu: the per-channel part of BatchNorm, which the fused kernels share. It runs on
// the GPU too, so that a training step never synchronizes.

// One channel of ChannelSums.
struct ChannelSum {
  double sum = 0;
  double sum_times_input = 0;

  PATCHCRAFT_HOST_DEVICE void operator+=(const ChannelSum& other) {
    sum += other.sum;
    sum_times_input += other.sum_times_input;
  }
};

// Sums over disjoint sets of pixels, [part_count, channels]. The consuming kernel adds the parts.
struct PartialSums {
  DeviceArray<ChannelSum> values;
  int64_t part_count = 0;
  int64_t channels = 0;
};

struct ChannelGradient {
  BatchNormGradient<double> formula;
  BatchNormGradient<float> formula_f32;  // For the fused kernels.
};

// The arrays are [channels]. `bias` is null, or a convolution bias that is not yet in the input.
struct BatchNormParameters {
  int64_t channels;
  const float* gamma;
  const float* beta;
  const float* bias;
  double epsilon;
};

struct RunningStatistics {
  float* mean;
  float* variance;
  int64_t* batch_count;
  double momentum;
};

void compute_norm_from_running_statistics(const BatchNormParameters& parameters, const float* mean,
                                          const float* variance, ChannelNorm* norms);

// `sums` holds the sums of x and x * x over `pixel_count` pixels. Updates the running statistics.
void compute_norm_from_batch(const BatchNormParameters& parameters, const PartialSums& sums,
                             int64_t pixel_count, const RunningStatistics& running,
                             ChannelNorm* norms);

// `sums` holds the sums of g and g * x, where grad_output = sign * g; the formulas in `grad_input`
// also take g. `pixel_count` is 0 if the forward pass used running statistics.
void compute_norm_gradients(const ChannelNorm* norms, const PartialSums& sums, int64_t pixel_count,
                            int sign, float* grad_gamma, float* grad_beta,
                            ChannelGradient* grad_input);

}  // namespace patchcraft::kernels::cuda
