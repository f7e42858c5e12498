// Sums, BatchNorm and the losses. They accumulate in f64, as on the CPU.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

// Sums `term` and term * input over the middle axis, with outer * inner channels. Splitting that
// axis into parts lets a few long sums occupy the whole GPU.
PartialSums compute_partial_sums(const AxisShape& shape, const float* term, const float* input) {
  constexpr int64_t kPartRows = 1024;
  const int64_t part_count = divide_rounding_up(shape.length, kPartRows);
  const int64_t channels = shape.outer * shape.inner;
  PartialSums sums{allocate_array<ChannelSum>(part_count * channels), part_count, channels};
  ChannelSum* values = sums.values.get();
  sum_columns<ChannelSum>(
      std::min(shape.length, kPartRows), part_count * channels,
      [=] __device__(int64_t row_in_part, int64_t column) {
        const int64_t row = column / channels * kPartRows + row_in_part;
        if (row >= shape.length) return ChannelSum{};
        const int64_t c = column % channels;
        const int64_t i = (c / shape.inner * shape.length + row) * shape.inner + c % shape.inner;
        return ChannelSum{term[i], double{term[i]} * input[i]};
      },
      [=] __device__(int64_t column, ChannelSum part) { values[column] = part; });
  return sums;
}

// Adds the parts, and calls finish(channel, total) for each channel.
template <typename Finish>
void for_each_channel_total(const PartialSums& sums, const Finish& finish) {
  const ChannelSum* parts = sums.values.get();
  const int64_t channels = sums.channels;
  sum_columns<ChannelSum>(
      sums.part_count, channels,
      [=] __device__(int64_t part, int64_t c) { return parts[part * channels + c]; }, finish);
}

__device__ double get_bias(const BatchNormParameters& parameters, int64_t c) {
  return parameters.bias != nullptr ? parameters.bias[c] : 0;
}

void sum(const AxisShape& shape, double divisor, const float* input, float* output) {
  for_each_channel_total(
      compute_partial_sums(shape, input, input),
      [=] __device__(int64_t i, ChannelSum total) { output[i] = total.sum / divisor; });
}

void broadcast(const AxisShape& shape, double divisor, const float* input, float* output) {
  for_each(shape.size(),
           [=] __device__(int64_t i) { output[i] = input[shape.get_reduced_index(i)] / divisor; });
}

void norms_from_running_statistics(int64_t channels, double epsilon, const float* gamma,
                                   const float* beta, const float* running_mean,
                                   const float* running_variance, ChannelNorm* norms) {
  compute_norm_from_running_statistics({channels, gamma, beta, nullptr, epsilon}, running_mean,
                                       running_variance, norms);
}

void norms_from_batch(const ImageShape& shape, double epsilon, double momentum, const float* gamma,
                      const float* beta, const float* input, float* running_mean,
                      float* running_variance, int64_t* batch_count, ChannelNorm* norms) {
  const PartialSums sums =
      compute_partial_sums({1, shape.pixel_count(), shape.channels}, input, input);
  compute_norm_from_batch({shape.channels, gamma, beta, nullptr, epsilon}, sums,
                          shape.pixel_count(),
                          {running_mean, running_variance, batch_count, momentum}, norms);
}

void batch_norm(const ImageShape& shape, const ChannelNorm* norms, const float* input,
                float* output) {
  for_each(shape.size(),
           [=] __device__(int64_t i) { output[i] = norms[i % shape.channels].affine(input[i]); });
}

void batch_norm_gradient(const ImageShape& shape, bool uses_batch_statistics,
                         const ChannelNorm* norms, const float* input, const float* grad_output,
                         float* grad_gamma, float* grad_beta, float* grad_input) {
  const PartialSums sums =
      compute_partial_sums({1, shape.pixel_count(), shape.channels}, grad_output, input);
  const DeviceArray<ChannelGradient> storage = allocate_array<ChannelGradient>(shape.channels);
  ChannelGradient* gradients = storage.get();
  compute_norm_gradients(norms, sums, uses_batch_statistics ? shape.pixel_count() : 0, 1,
                         grad_gamma, grad_beta, gradients);
  for_each(shape.size(), [=] __device__(int64_t i) {
    grad_input[i] = gradients[i % shape.channels].formula(grad_output[i], input[i]);
  });
}

void binary_cross_entropy(int64_t batch, const float* logits, const float* targets, float* loss) {
  sum_columns<double>(
      batch, 1,
      [=] __device__(int64_t i, int64_t) {
        return compute_binary_cross_entropy<double>(logits[i], targets[i]);
      },
      [=] __device__(int64_t, double total) { *loss = total / batch; });
}

void binary_cross_entropy_gradient(int64_t batch, const float* logits, const float* targets,
                                   const float* grad_loss, float* grad_logits) {
  for_each(batch, [=] __device__(int64_t i) {
    grad_logits[i] =
        *grad_loss / batch * compute_binary_cross_entropy_gradient(logits[i], targets[i]);
  });
}

void cross_entropy(int64_t batch, int64_t class_count, const float* logits, const int64_t* labels,
                   float* loss) {
  sum_columns<double>(
      batch, 1,
      [=] __device__(int64_t i, int64_t) {
        return compute_cross_entropy(logits + i * class_count, class_count, labels[i]);
      },
      [=] __device__(int64_t, double total) { *loss = total / batch; });
}

void cross_entropy_gradient(int64_t batch, int64_t class_count, const float* logits,
                            const int64_t* labels, const float* grad_loss, float* grad_logits) {
  for_each(batch, [=] __device__(int64_t i) {
    compute_cross_entropy_gradient(logits + i * class_count, class_count, labels[i],
                                   *grad_loss / batch, grad_logits + i * class_count);
  });
}

}  // namespace

void compute_norm_from_running_statistics(const BatchNormParameters& parameters, const float* mean,
                                          const float* variance, ChannelNorm* norms) {
  for_each(parameters.channels, [=] __device__(int64_t c) {
    norms[c] =
        make_channel_norm(parameters.gamma[c], parameters.beta[c],
                          mean[c] - get_bias(parameters, c), variance[c], parameters.epsilon);
  });
}

void compute_norm_from_batch(const BatchNormParameters& parameters, const PartialSums& sums,
                             int64_t pixel_count, const RunningStatistics& running,
                             ChannelNorm* norms) {
  for_each_channel_total(sums, [=] __device__(int64_t c, ChannelSum total) {
    const Moments batch = compute_moments(total.sum, total.sum_times_input, pixel_count);
    norms[c] = make_channel_norm(parameters.gamma[c], parameters.beta[c], batch.mean,
                                 batch.variance, parameters.epsilon);
    running.mean[c] = update_running_average(running.mean[c], get_bias(parameters, c) + batch.mean,
                                             running.momentum);
    running.variance[c] =
        update_running_average(running.variance[c], batch.unbiased_variance, running.momentum);
    if (c == 0) ++*running.batch_count;
  });
}

void compute_norm_gradients(const ChannelNorm* norms, const PartialSums& sums, int64_t pixel_count,
                            int sign, float* grad_gamma, float* grad_beta,
                            ChannelGradient* grad_input) {
  const double inverse_count = pixel_count > 0 ? 1.0 / static_cast<double>(pixel_count) : 0;
  for_each_channel_total(sums, [=] __device__(int64_t c, ChannelSum total) {
    BatchNormGradient<double> formula = compute_batch_norm_gradient(
        norms[c].affine.scale, norms[c].mean, norms[c].variance_plus_epsilon, sign * total.sum,
        sign * total.sum_times_input, inverse_count);
    formula.grad_output_coefficient *= sign;
    grad_gamma[c] = formula.grad_gamma;
    grad_beta[c] = sign * total.sum;
    grad_input[c] = {
        formula,
        {static_cast<float>(formula.grad_gamma),
         static_cast<float>(formula.grad_output_coefficient),
         static_cast<float>(formula.input_coefficient), static_cast<float>(formula.constant)}};
  });
}

void register_reduction_kernels(KernelTable& table) {
  table.sum.function = sum;
  table.broadcast.function = broadcast;
  table.norms_from_running_statistics.function = norms_from_running_statistics;
  table.norms_from_batch.function = norms_from_batch;
  table.batch_norm.function = batch_norm;
  table.batch_norm_gradient.function = batch_norm_gradient;
  table.binary_cross_entropy.function = binary_cross_entropy;
  table.binary_cross_entropy_gradient.function = binary_cross_entropy_gradient;
  table.cross_entropy.function = cross_entropy;
  table.cross_entropy_gradient.function = cross_entropy_gradient;
}

}  // namespace patchcraft::kernels::cuda
