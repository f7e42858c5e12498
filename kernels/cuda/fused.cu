// Implements kernels/fused.h on tensor cores, in bf16. BatchNorm's per-channel values stay on the
// GPU, so no function here synchronizes.
#include <vector>

#include "kernels/cuda/tensor_cores.h"
#include "kernels/fused.h"

namespace patchcraft::kernels::cuda {
namespace {

const BFloat16* as_bf16(const void* images) {
  return static_cast<const BFloat16*>(images);
}

bool has_rgb_input(const FusedBlock& block) {
  return block.input.channels == kRgbChannelCount;
}

BlockConv make_conv(const FusedBlock& block, const ImageShape& shape, const void* input) {
  BlockConv conv{shape, block.out_channels, block.weight};
  if (has_rgb_input(block)) {
    conv.pixels = static_cast<const float*>(input);
  } else {
    conv.features.values = as_bf16(input);
  }
  conv.filters = block.filters;
  conv.filter_count = block.filter_count;
  return conv;
}

BatchNormParameters get_norm_parameters(const FusedBlock& block) {
  return {block.out_channels, block.gamma, block.beta, block.bias, block.epsilon};
}

class TensorCoreInference : public InferenceKernel {
 public:
  explicit TensorCoreInference(const FusedBlock& block)
      : block_(block), norm_(allocate_array<ChannelNorm>(block.out_channels)) {
    compute_norm_from_running_statistics(get_norm_parameters(block), block.running_mean,
                                         block.running_variance, norm_.get());
  }

  void run(const ImageShape& shape, const void* input, const void* subtrahend_input,
           void* output) const override {
    BlockConv conv = make_conv(block_, shape, input);
    DeviceArray<BFloat16> minuend;
    if (subtrahend_input != nullptr) {
      minuend = allocate_array<BFloat16>(conv.output().size());
      forward_block_inference(conv, {norm_.get(), block_.activation, nullptr, false},
                              minuend.get());
      conv = make_conv(block_, shape, subtrahend_input);
    }
    forward_block_inference(conv, {norm_.get(), block_.activation, minuend.get(), block_.has_pool},
                            static_cast<BFloat16*>(output));
  }

 private:
  FusedBlock block_;
  DeviceArray<ChannelNorm> norm_;
};

class TensorCoreTraining : public TrainingSequence {
 public:
  explicit TensorCoreTraining(const void* input) : input_(input) {}

  void forward(const FusedBlock& block, const Statistics& statistics, void* z) override {
    BlockConv conv = make_conv(block, block.input, input_);
    if (!stages_.empty()) conv.features = stages_.back().output;
    const PartialSums sums = forward_block_training(conv, static_cast<BFloat16*>(z));
    const DeviceArray<ChannelNorm> norm = allocate_array<ChannelNorm>(block.out_channels);
    compute_norm_from_batch(get_norm_parameters(block), sums, block.input.pixel_count(),
                            {statistics.running_mean, statistics.running_variance,
                             statistics.batch_count, statistics.momentum},
                            norm.get());
    stages_.push_back({conv, norm, {as_bf16(z), norm.get(), block.activation}});
    has_pool_ = block.has_pool;
  }

  void write_output(const void* minuend, void* output) override {
    const Stage& last = stages_.back();
    auto* result = static_cast<BFloat16*>(output);
    if (has_pool_) return pool_activated(last.conv.output(), last.output, result);
    store_activated(last.conv.output(), last.output, as_bf16(minuend), result);
    sign_ = minuend != nullptr ? -1 : 1;
  }

  void begin_backward(const void* grad_output) override {
    const Stage& last = stages_.back();
    if (has_pool_) unpooled_ = allocate_array<BFloat16>(last.conv.output().size());
    sums_ = compute_backward_sums(last.conv.output(), last.output, as_bf16(grad_output),
                                  unpooled_.get());
  }

  void backward(const void* grad_output, const Gradients& gradients) override {
    const Stage& stage = stages_.back();
    const auto formulas = allocate_array<ChannelGradient>(stage.conv.out_channels);
    compute_norm_gradients(stage.norm.get(), sums_, stage.conv.input.pixel_count(), sign_,
                           gradients.gamma, gradients.beta, formulas.get());
    const OutputGradient grad_z{stage.output, unpooled_ ? unpooled_.get() : as_bf16(grad_output),
                                formulas.get()};
    compute_block_weight_gradient(stage.conv, grad_z, gradients.weight);
    if (auto* grad_input = static_cast<BFloat16*>(gradients.input))
      sums_ = compute_block_input_gradient(stage.conv, grad_z, grad_input);

    stages_.pop_back();
    sign_ = 1;
    unpooled_.reset();
  }

 private:
  // The state of one block that is saved for the backward pass.
  struct Stage {
    BlockConv conv;
    DeviceArray<ChannelNorm> norm;
    ActivationView output;
  };

  const void* input_;
  std::vector<Stage> stages_;
  bool has_pool_ = false;

  // The members below belong to stages_.back(). The gradient of its activation is
  // sign_ * grad_output, or `unpooled_` after pooling; `sums_` are BatchNorm's sums of that
  // gradient, without the sign.
  int sign_ = 1;
  DeviceArray<BFloat16> unpooled_;
  PartialSums sums_;
};

class TensorCoreKernels : public FusedKernels {
 public:
  bool supports(const FusedBlock& block, FusedMode mode) const override {
    const auto is_supported = [](int64_t channels) {
      return channels == 16 || channels == 32 || channels == 64;
    };
    if (block.gamma == nullptr || block.geometry != ConvGeometry::same(3) ||
        !is_supported(block.out_channels) ||
        block.input.pixel_count() >= int64_t{1} << 30) {  // The kernels index pixels in 32 bits.
      return false;
    }
    if (!has_rgb_input(block))
      return block.filters == nullptr && is_supported(block.input.channels);
    return mode != FusedMode::training_with_input_gradient &&
           (block.filters == nullptr || block.filter_size == kFilterSize);
  }

  bool reads_bf16(const FusedBlock& first_block) const override {
    return !has_rgb_input(first_block);
  }
  bool writes_bf16() const override { return true; }

  std::unique_ptr<InferenceKernel> prepare_inference(const FusedBlock& block) const override {
    return std::make_unique<TensorCoreInference>(block);
  }

  std::unique_ptr<TrainingSequence> begin_training(const void* input) const override {
    return std::make_unique<TensorCoreTraining>(input);
  }
};

}  // namespace

const FusedKernels& get_fused_kernels() {
  static const TensorCoreKernels kKernels;
  return kKernels;
}

}  // namespace patchcraft::kernels::cuda
