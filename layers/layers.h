// The layers. Their class names, state dict keys and formulas match PyTorch's, except that images
// are [batch, height, width, channels] and the initial weights differ. FilterBank has no PyTorch
// counterpart.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "engine/ops/ops.h"
#include "layers/module.h"

namespace patchcraft {

struct Conv2d : Layer {
  Conv2d(int64_t in_channels, int64_t out_channels, ConvGeometry geometry, bool has_bias = true);

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::conv2d(context, input, *weight, bias != nullptr ? *bias : Tensor(), geometry);
  }
  void initialize_parameters(Random& random) override;
  std::string format_settings() const override;

  Tensor* weight;  // [out_channels, in_channels, kernel_size, kernel_size]
  Tensor* bias;    // [out_channels], or null
  ConvGeometry geometry;
};

// Applies each constant filter to each channel separately; see ops::filter_bank.
struct FilterBank : Layer {
  explicit FilterBank(Tensor filters, int64_t tile_size = 0)
      : filters(register_buffer("weight", std::move(filters))), tile_size(tile_size) {}

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::filter_bank(context, input, *filters, tile_size);
  }
  std::string format_settings() const override;

  Tensor* filters;    // [filter_count, 1, kernel_size, kernel_size]
  int64_t tile_size;  // If nonzero, each square of this size is padded and filtered separately.
};

// Applies to the last axis, which holds the channels of an image.
struct Linear : Layer {
  static constexpr double kInitialWeightStddev = 0.01;

  Linear(int64_t in_features, int64_t out_features);

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::linear(context, input, *weight, *bias);
  }
  void initialize_parameters(Random& random) override;

  Tensor* weight;  // [out_features, in_features]
  Tensor* bias;    // [out_features]
};

struct BatchNorm2d : Layer {
  explicit BatchNorm2d(int64_t channel_count);

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::batch_norm(context, input, get_state());
  }
  void initialize_parameters(Random& random) override;

  ops::BatchNormState get_state() const {
    return {*weight, *bias, *running_mean, *running_variance, *batch_count};
  }

  Tensor* weight;  // These four are [channel_count].
  Tensor* bias;
  Tensor* running_mean;
  Tensor* running_variance;
  Tensor* batch_count;
};

struct Hardtanh : Layer {
  Hardtanh(double min_value, double max_value) : limits{min_value, max_value} {}

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::clamp(context, input, limits);
  }
  std::string format_settings() const override;

  Clamp limits;
};

struct ReLU : Hardtanh {
  ReLU() : Hardtanh(Clamp::relu().min_value, Clamp::relu().max_value) {}

  std::string format_settings() const override { return ""; }
};

struct AvgPool2d : Layer {
  explicit AvgPool2d(ConvGeometry geometry) : geometry(geometry) {}

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::avg_pool2d(context, input, geometry);
  }
  std::string format_settings() const override;

  ConvGeometry geometry;
};

struct AdaptiveAvgPool2d : Layer {
  explicit AdaptiveAvgPool2d(int64_t output_size) : output_size(output_size) {}

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::adaptive_avg_pool2d(context, input, output_size);
  }
  std::string format_settings() const override;

  int64_t output_size;
};

struct MaxPool2d : Layer {
  explicit MaxPool2d(ConvGeometry geometry) : geometry(geometry) {}

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::max_pool2d(context, input, geometry);
  }
  std::string format_settings() const override;

  ConvGeometry geometry;
};

// Returns [batch, features] in the order (channel, y, x), so that Linear weights exported from
// PyTorch need no permutation.
struct Flatten : Layer {
  Tensor forward(const Context& context, Tensor input) const override {
    return ops::flatten(context, input);
  }
};

// In training, zeroes each element with `probability` and scales the others to keep the mean. The
// mask depends on the generator given to initialize(), the layer's name and the number of earlier
// training calls. That state is not part of the state dict. With a nonzero `probability`, training
// throws std::logic_error unless the layer is registered under a name.
class Dropout : public Layer {
 public:
  explicit Dropout(double probability) : probability(probability) {}

  Tensor forward(const Context& context, Tensor input) const override;
  void initialize_parameters(Random& random) override;
  std::string format_settings() const override;

  double probability;

 private:
  uint64_t seed_ = 0;
  mutable uint64_t call_count_ = 0;
};

}  // namespace patchcraft
