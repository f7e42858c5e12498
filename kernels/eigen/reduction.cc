// Sums, BatchNorm and the losses. They accumulate in f64, since f32 loses too much precision over
// the pixels of a batch.
#include <algorithm>
#include <vector>

#include "kernels/eigen/kernels.h"

namespace patchcraft::kernels::eigen {
namespace {

// Returns sum(term) and sum(term * input) per channel. Both arrays are [row_count, channels].
template <typename T>
ChannelSums compute_channel_sums(int64_t row_count, int64_t channels, const T* term,
                                 const T* input) {
  constexpr int64_t kPartRows = 4096;  // Fixed, so that results do not depend on the thread count.
  std::vector<ChannelSums> parts(divide_rounding_up(row_count, kPartRows), ChannelSums(channels));
  parallel_for(std::ssize(parts), [&](int64_t part) {
    ChannelSums& sums = parts[part];
    for (int64_t row = part * kPartRows; row < std::min((part + 1) * kPartRows, row_count); ++row) {
      for (int64_t c = 0; c < channels; ++c) {
        const double value = term[row * channels + c];
        sums.sum[c] += value;
        sums.sum_times_input[c] += value * input[row * channels + c];
      }
    }
  });
  return ChannelSums::add_partial_sums(parts);
}

// kernels/kernel_table.h gives the formula of each kernel. `divisor` is the axis length for a mean.
// A ChannelNorm holds the BatchNorm coefficients of one channel.

template <typename T>
void sum(const AxisShape& shape, double divisor, const T* input, T* output) {
  parallel_for(shape.outer, [&](int64_t outer) {
    const T* matrix = input + outer * shape.length * shape.inner;
    const ChannelSums sums = compute_channel_sums(shape.length, shape.inner, matrix, matrix);
    for (int64_t i = 0; i < shape.inner; ++i)
      output[outer * shape.inner + i] = static_cast<T>(sums.sum[i] / divisor);
  });
}

template <typename T>
void broadcast(const AxisShape& shape, double divisor, const T* input, T* output) {
  parallel_for(shape.size(), [&](int64_t i) {
    output[i] = static_cast<T>(input[shape.get_reduced_index(i)] / divisor);
  });
}

template <typename T>
void norms_from_running_statistics(int64_t channels, double epsilon, const T* gamma, const T* beta,
                                   const T* running_mean, const T* running_variance,
                                   ChannelNorm* norms) {
  for (int64_t c = 0; c < channels; ++c)
    norms[c] = make_channel_norm(gamma[c], beta[c], running_mean[c], running_variance[c], epsilon);
}

template <typename T>
void norms_from_batch(const ImageShape& shape, double epsilon, double momentum, const T* gamma,
                      const T* beta, const T* input, T* running_mean, T* running_variance,
                      int64_t* batch_count, ChannelNorm* norms) {
  const ChannelSums sums = compute_channel_sums(shape.pixel_count(), shape.channels, input, input);
  for (int64_t c = 0; c < shape.channels; ++c) {
    const Moments batch =
        compute_moments(sums.sum[c], sums.sum_times_input[c], shape.pixel_count());
    norms[c] = make_channel_norm(gamma[c], beta[c], batch.mean, batch.variance, epsilon);
    running_mean[c] = update_running_average(running_mean[c], batch.mean, momentum);
    running_variance[c] =
        update_running_average(running_variance[c], batch.unbiased_variance, momentum);
  }
  ++*batch_count;
}

// Calls body(index, channel) for each element.
template <typename Body>
void for_each_element(const ImageShape& shape, const Body& body) {
  parallel_for(shape.pixel_count(), [&](int64_t pixel) {
    for (int64_t c = 0; c < shape.channels; ++c) body(pixel * shape.channels + c, c);
  });
}

template <typename T>
void batch_norm(const ImageShape& shape, const ChannelNorm* norms, const T* input, T* output) {
  for_each_element(shape, [=](int64_t i, int64_t c) { output[i] = norms[c].affine(input[i]); });
}

template <typename T>
void batch_norm_gradient(const ImageShape& shape, bool uses_batch_statistics,
                         const ChannelNorm* norms, const T* input, const T* grad_output,
                         T* grad_gamma, T* grad_beta, T* grad_input) {
  const ChannelSums sums =
      compute_channel_sums(shape.pixel_count(), shape.channels, grad_output, input);
  const double inverse_count = uses_batch_statistics ? 1.0 / shape.pixel_count() : 0;
  std::vector<BatchNormGradient<double>> formulas(shape.channels);
  for (int64_t c = 0; c < shape.channels; ++c) {
    formulas[c] = compute_batch_norm_gradient(norms[c].affine.scale, norms[c].mean,
                                              norms[c].variance_plus_epsilon, sums.sum[c],
                                              sums.sum_times_input[c], inverse_count);
    grad_gamma[c] = formulas[c].grad_gamma;
    grad_beta[c] = sums.sum[c];
  }
  for_each_element(
      shape, [&](int64_t i, int64_t c) { grad_input[i] = formulas[c](grad_output[i], input[i]); });
}

template <typename T>
void binary_cross_entropy(int64_t batch, const T* logits, const T* targets, T* loss) {
  double total = 0;
  for (int64_t i = 0; i < batch; ++i)
    total += compute_binary_cross_entropy<double>(logits[i], targets[i]);
  *loss = total / batch;
}

template <typename T>
void binary_cross_entropy_gradient(int64_t batch, const T* logits, const T* targets,
                                   const T* grad_loss, T* grad_logits) {
  const T scale = *grad_loss / batch;
  for (int64_t i = 0; i < batch; ++i)
    grad_logits[i] = scale * compute_binary_cross_entropy_gradient(logits[i], targets[i]);
}

template <typename T>
void cross_entropy(int64_t batch, int64_t class_count, const T* logits, const int64_t* labels,
                   T* loss) {
  double total = 0;
  for (int64_t i = 0; i < batch; ++i)
    total += compute_cross_entropy(logits + i * class_count, class_count, labels[i]);
  *loss = total / batch;
}

template <typename T>
void cross_entropy_gradient(int64_t batch, int64_t class_count, const T* logits,
                            const int64_t* labels, const T* grad_loss, T* grad_logits) {
  for (int64_t i = 0; i < batch; ++i) {
    compute_cross_entropy_gradient(logits + i * class_count, class_count, labels[i],
                                   *grad_loss / batch, grad_logits + i * class_count);
  }
}

}  // namespace

template <typename T>
void register_reduction_kernels(KernelTable& table) {
  table.sum.function = sum<T>;
  table.broadcast.function = broadcast<T>;
  table.norms_from_running_statistics.function = norms_from_running_statistics<T>;
  table.norms_from_batch.function = norms_from_batch<T>;
  table.batch_norm.function = batch_norm<T>;
  table.batch_norm_gradient.function = batch_norm_gradient<T>;
  table.binary_cross_entropy.function = binary_cross_entropy<T>;
  table.binary_cross_entropy_gradient.function = binary_cross_entropy_gradient<T>;
  table.cross_entropy.function = cross_entropy<T>;
  table.cross_entropy_gradient.function = cross_entropy_gradient<T>;
}

template void register_reduction_kernels<float>(KernelTable&);
template void register_reduction_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
