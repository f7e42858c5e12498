#include "layers/layers.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <stdexcept>

namespace patchcraft {
namespace {

// Sets each element to sample(), in place.
template <typename Sampler>
void fill_tensor(Tensor& tensor, const Sampler& sample) {
  std::vector<double> values(tensor.size());
  std::ranges::generate(values, sample);
  copy_values(Tensor::from(tensor.shape(), values), tensor);
}

std::string format_geometry(const ConvGeometry& geometry) {
  return std::format("kernel_size={}, stride={}, padding={}", geometry.kernel_size, geometry.stride,
                     geometry.padding);
}

}  // namespace

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, ConvGeometry geometry, bool has_bias)
    : weight(register_parameter("weight", Tensor::full({out_channels, in_channels,
                                                        geometry.kernel_size, geometry.kernel_size},
                                                       0))),
      bias(has_bias ? register_parameter("bias", Tensor::full({out_channels}, 0)) : nullptr),
      geometry(geometry) {}

void Conv2d::initialize_parameters(Random& random) {
  // Kaiming initialization: a variance of 2 / fan_in preserves the activations' scale across ReLUs.
  const double fan_in =
      static_cast<double>(weight->size()) / static_cast<double>(weight->shape()[0]);
  fill_tensor(*weight, [&] { return random.sample_normal() * std::sqrt(2 / fan_in); });
  if (bias != nullptr)
    fill_tensor(*bias, [&] { return random.sample_uniform(-1, 1) / std::sqrt(fan_in); });
}

std::string Conv2d::format_settings() const {
  return format_geometry(geometry);
}

std::string FilterBank::format_settings() const {
  return "filters=" + to_string(filters->shape()) +
         (tile_size == 0 ? "" : std::format(", tile_size={}", tile_size));
}

Linear::Linear(int64_t in_features, int64_t out_features)
    : weight(register_parameter("weight", Tensor::full({out_features, in_features}, 0))),
      bias(register_parameter("bias", Tensor::full({out_features}, 0))) {}

void Linear::initialize_parameters(Random& random) {
  fill_tensor(*weight, [&] { return kInitialWeightStddev * random.sample_normal(); });
  fill_tensor(*bias, [] { return 0.0; });
}

BatchNorm2d::BatchNorm2d(int64_t channel_count)
    : weight(register_parameter("weight", Tensor::full({channel_count}, 1))),
      bias(register_parameter("bias", Tensor::full({channel_count}, 0))),
      running_mean(register_buffer("running_mean", Tensor::full({channel_count}, 0))),
      running_variance(register_buffer("running_var", Tensor::full({channel_count}, 1))),
      batch_count(register_buffer("num_batches_tracked", Tensor::full({}, 0, DType::i64))) {}

void BatchNorm2d::initialize_parameters(Random& /*random*/) {
  // Not strict, because a subclass may have registered more tensors.
  load_state_dict(BatchNorm2d(weight->size()).state_dict(), LoadMode::non_strict);
}

std::string Hardtanh::format_settings() const {
  return std::format("{}, {}", limits.min_value, limits.max_value);
}

std::string AvgPool2d::format_settings() const {
  return format_geometry(geometry);
}

std::string AdaptiveAvgPool2d::format_settings() const {
  return std::format("output_size={}", output_size);
}

std::string MaxPool2d::format_settings() const {
  return format_geometry(geometry);
}

Tensor Dropout::forward(const Context& context, Tensor input) const {
  if (!context.training) return input;
  if (probability != 0 && get_name().empty()) {
    throw std::logic_error(
        "an unregistered Dropout cannot sample new masks; name it with register_module()");
  }
  Random random(seed_ ^ std::hash<std::string>()(get_name()), call_count_++);
  return ops::dropout(context, input, probability, random.generate_u64());
}

void Dropout::initialize_parameters(Random& random) {
  seed_ = random.generate_u64();
  call_count_ = 0;
}

std::string Dropout::format_settings() const {
  return std::format("probability={}", probability);
}

}  // namespace patchcraft
