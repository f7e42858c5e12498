#include "engine/ops/argument_validator.h"

#include <algorithm>
#include <format>
#include <stdexcept>

namespace patchcraft::ops {

ArgumentValidator::ArgumentValidator(std::string_view op_name, DType dtype)
    : op_name_(op_name), dtype_(dtype) {
  if (dtype != DType::f32 && dtype != DType::f64)
    throw_error(std::format("expected f32 or f64, got {}", get_dtype_name(dtype)));
}

void ArgumentValidator::throw_error(std::string_view message) const {
  throw std::invalid_argument(std::format("{}: {}", op_name_, message));
}

void ArgumentValidator::check_shape(std::string_view name, const Tensor& tensor,
                                    const Shape& expected) const {
  if (!tensor.defined()) throw_error(std::format("{} is undefined", name));
  if (tensor.shape() != expected || tensor.dtype() != dtype_) {
    throw_error(std::format("expected {} to be {} {}, got {} {}", name, get_dtype_name(dtype_),
                            to_string(expected), get_dtype_name(tensor.dtype()),
                            to_string(tensor.shape())));
  }
}

void ArgumentValidator::check_rank(std::string_view name, const Tensor& tensor,
                                   int64_t expected) const {
  if (tensor.rank() != expected || tensor.size() == 0) {
    throw_error(std::format("expected {} to have {} axes of nonzero length, got {}", name, expected,
                            to_string(tensor.shape())));
  }
}

void ArgumentValidator::check_min_rank(std::string_view name, const Tensor& tensor,
                                       int64_t min_rank) const {
  if (tensor.rank() < min_rank || tensor.size() == 0) {
    throw_error(std::format("expected {} to have {} or more axes of nonzero length, got {}", name,
                            min_rank, to_string(tensor.shape())));
  }
}

int64_t ArgumentValidator::check_axis(const Tensor& input, int64_t axis) const {
  check_min_rank("the input", input, 1);
  if (axis < -input.rank() || axis >= input.rank())
    throw_error(std::format("axis {} is out of range for {}", axis, to_string(input.shape())));
  return axis < 0 ? axis + input.rank() : axis;
}

kernels::ImageShape ArgumentValidator::check_image(const Tensor& input) const {
  check_rank("the input [batch, height, width, channels]", input, 4);
  const Shape& shape = input.shape();
  check_shape("the input", input, shape);
  return {shape[0], shape[1], shape[2], shape[3]};
}

void ArgumentValidator::check_geometry(ConvGeometry geometry,
                                       const kernels::ImageShape& input) const {
  const auto [kernel_size, stride, padding] = geometry;
  if (kernel_size < 1 || stride < 1 || padding < 0 ||
      kernel_size > std::min(input.height, input.width) + 2 * padding) {
    throw_error(
        std::format("kernel_size {} with stride {} and padding {} does not fit the input {}",
                    kernel_size, stride, padding, to_string(to_shape(input))));
  }
}

int64_t ArgumentValidator::check_conv(int64_t in_channels, const Tensor& weight, const Tensor& bias,
                                      ConvGeometry geometry) const {
  check_rank("the weight", weight, 4);
  const int64_t out_channels = weight.shape()[0];
  check_shape("the weight", weight,
              {out_channels, in_channels, geometry.kernel_size, geometry.kernel_size});
  if (bias.defined()) check_shape("the bias", bias, {out_channels});
  return out_channels;
}

int64_t ArgumentValidator::check_filter_bank(int64_t in_channels, const Tensor& filters) const {
  check_rank("the filters", filters, 4);
  const int64_t filter_count = filters.shape()[0];
  const int64_t odd_size = filters.shape()[2] | 1;
  check_shape("the filters", filters, {filter_count, 1, odd_size, odd_size});
  return filter_count * in_channels;
}

void ArgumentValidator::check_batch_norm(int64_t channels, const BatchNormState& state) const {
  check_shape("gamma", state.gamma, {channels});
  check_shape("beta", state.beta, {channels});
  check_shape("running_mean", state.running_mean, {channels});
  check_shape("running_variance", state.running_variance, {channels});
  if (state.batches_tracked.dtype() != DType::i64 || state.batches_tracked.size() != 1)
    throw_error("expected batches_tracked to be one i64");
}

void ArgumentValidator::check_clamp(Clamp limits) const {
  if (!(limits.min_value <= limits.max_value)) {
    throw_error(std::format("expected min_value <= max_value, got {} and {}", limits.min_value,
                            limits.max_value));
  }
}

}  // namespace patchcraft::ops
