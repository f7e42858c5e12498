// Implements kernels/fused.h on the CPU, in f32.
#include "kernels/fused.h"

#include <algorithm>
#include <vector>

#include "kernels/simd/fold.h"
#include "kernels/simd/inference.h"
#include "kernels/simd/training.h"

namespace patchcraft::kernels::simd {
namespace {

const float* as_floats(const void* images) {
  return static_cast<const float*>(images);
}

class SimdInference : public InferenceKernel {
 public:
  explicit SimdInference(const FusedBlock& block)
      : conv_(fold_block(block, /*with_norm=*/block.gamma != nullptr), Pass::inference),
        epilogue_{block.activation, block.has_pool} {}

  void run(const ImageShape& shape, const void* input, const void* subtrahend_input,
           void* output) const override {
    conv2d(conv_, epilogue_, shape, as_floats(input), as_floats(subtrahend_input),
           static_cast<float*>(output));
  }

 private:
  PackedConv conv_;
  Epilogue epilogue_;
};

class SimdTraining : public TrainingSequence {
 public:
  explicit SimdTraining(const float* input) : input_(input) {}

  void forward(const FusedBlock& block, const Statistics& statistics, void* z) override {
    if (stages_.empty()) identity_ = Activation::make_identity(block.input.channels);
    Stage& stage = stages_.emplace_back(Stage{block,
                                              fold_block(block, /*with_norm=*/false),
                                              static_cast<float*>(z),
                                              {{}, {}, block.activation}});
    const ChannelSums sums = conv2d_training_forward(stage.weights, get_last_input(), stage.z);
    for (int64_t c = 0; c < block.out_channels; ++c) {
      const Moments batch =
          compute_moments(sums.sum[c], sums.sum_times_input[c], stage.pixel_count());
      const ChannelNorm& norm = stage.norms.emplace_back(make_channel_norm(
          block.gamma[c], block.beta[c], batch.mean, batch.variance, block.epsilon));
      stage.activation.scale.push_back(norm.affine_f32.scale);
      stage.activation.shift.push_back(norm.affine_f32.shift);

      const auto update = [&](float& average, double value) {
        average = static_cast<float>(update_running_average(average, value, statistics.momentum));
      };
      update(statistics.running_mean[c], stage.weights.bias[c] + batch.mean);
      update(statistics.running_variance[c], batch.unbiased_variance);
    }
    ++*statistics.batch_count;
  }

  void write_output(const void* minuend, void* output) override {
    const Stage& last = stages_.back();
    if (last.block.has_pool) return pool_activated(last.get_output(), static_cast<float*>(output));
    store_activated(last.get_output(), as_floats(minuend), static_cast<float*>(output));
    sign_ = minuend != nullptr ? -1 : 1;
  }

  void begin_backward(const void* grad_output) override {
    const Stage& last = stages_.back();
    if (!last.block.has_pool)
      return backward_batch_norm(last,
                                 compute_backward_sums(last.get_output(), as_floats(grad_output)));
    backward_batch_norm(last,
                        compute_pooled_backward_sums(last.get_output(), as_floats(grad_output)));
    replace_by_gradient(last.block.get_z_shape(), grad_z_, as_floats(grad_output), last.z);
    grad_z_ = OutputGradient::make_passthrough(last.block.out_channels);
  }

  void backward(const void* grad_output, const Gradients& gradients) override {
    const Stage& stage = stages_.back();
    // The 2-D kernel computes both gradients together, so `grad_input` must not be null.
    AlignedFloats unused_gradient;
    auto* grad_input = static_cast<float*>(gradients.input);
    if (grad_input == nullptr && supports_winograd_2d(stage.weights))
      grad_input = unused_gradient.reserve(stage.block.input.size());
    const ConvGradients conv = conv2d_training_backward(
        stage.weights, get_last_input(), stage.z,
        stage.block.has_pool ? stage.z : as_floats(grad_output), grad_z_, grad_input);
    fold_block_backward(stage.block, conv.weights, gradients.weight);
    std::ranges::copy(grad_gamma_, gradients.gamma);
    std::ranges::copy(grad_beta_, gradients.beta);

    stages_.pop_back();
    sign_ = 1;
    if (!stages_.empty()) backward_batch_norm(stages_.back(), conv.input_sums);
  }

 private:
  // The state of one block that is saved for the backward pass.
  struct Stage {
    FusedBlock block;
    ConvWeights weights;
    float* z;
    Activation activation;
    std::vector<ChannelNorm> norms = {};

    double pixel_count() const { return static_cast<double>(block.get_z_shape().pixel_count()); }
    ActivationView get_output() const { return {block.get_z_shape(), z, activation}; }
  };

  // Returns the input of stages_.back().
  ActivationView get_last_input() const {
    if (stages_.size() > 1) return stages_[stages_.size() - 2].get_output();
    return {stages_.front().block.input, input_, identity_};
  }

  // BatchNorm's backward pass: sets grad_z_, grad_gamma_ and grad_beta_.
  void backward_batch_norm(const Stage& stage, const ChannelSums& sums) {
    grad_z_ = {stage.activation, {}, {}, {}};
    grad_gamma_.clear();
    grad_beta_.clear();
    for (size_t c = 0; c < stage.norms.size(); ++c) {
      const ChannelNorm& norm = stage.norms[c];
      const BatchNormGradient<double> gradient = compute_batch_norm_gradient(
          norm.affine.scale, norm.mean, norm.variance_plus_epsilon, sign_ * sums.sum[c],
          sign_ * sums.sum_times_input[c], 1 / stage.pixel_count());
      grad_z_.grad_output_coefficient.push_back(sign_ * gradient.grad_output_coefficient);
      grad_z_.input_coefficient.push_back(gradient.input_coefficient);
      grad_z_.constant.push_back(gradient.constant);
      grad_gamma_.push_back(gradient.grad_gamma);
      grad_beta_.push_back(sign_ * sums.sum[c]);
    }
  }

  const float* input_;
  Activation identity_;
  std::vector<Stage> stages_;

  // The members below belong to stages_.back(). The gradient of its activation is
  // sign_ * grad_output.
  double sign_ = 1;
  OutputGradient grad_z_;
  std::vector<float> grad_gamma_;
  std::vector<float> grad_beta_;
};

class SimdKernels : public FusedKernels {
 public:
  bool supports(const FusedBlock& block, FusedMode mode) const override {
    const int64_t size = block.geometry.kernel_size;
    const int64_t folded_size = size + block.filter_size - 1;
    if (block.geometry != ConvGeometry::same(size) || (block.filters != nullptr && size != 3) ||
        !supports_conv(block.out_channels, ConvGeometry::same(folded_size))) {
      return false;
    }
    // Only 2-D Winograd computes an input gradient.
    return mode != FusedMode::training_with_input_gradient ||
           (block.filters == nullptr && supports_winograd_2d(size, block.input.channels));
  }

  std::unique_ptr<InferenceKernel> prepare_inference(const FusedBlock& block) const override {
    return std::make_unique<SimdInference>(block);
  }

  std::unique_ptr<TrainingSequence> begin_training(const void* input) const override {
    return std::make_unique<SimdTraining>(as_floats(input));
  }
};

}  // namespace

const FusedKernels& get_fused_kernels() {
  static const SimdKernels kKernels;
  return kKernels;
}

}  // namespace patchcraft::kernels::simd
