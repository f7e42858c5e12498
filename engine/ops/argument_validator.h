// Validation of op arguments. It runs once, before the dispatch to a device.
#pragma once

#include <string_view>

#include "engine/ops/ops.h"

namespace patchcraft::ops {

// Each check throws std::invalid_argument with the op's name, the expected and the actual value.
class ArgumentValidator {
 public:
  // `dtype` is that of all the op's floating-point tensors, and must be f32 or f64.
  ArgumentValidator(std::string_view op_name, DType dtype);

  [[noreturn]] void throw_error(std::string_view message) const;

  // Also checks that the tensor is defined, and its dtype.
  void check_shape(std::string_view name, const Tensor& tensor, const Shape& expected) const;

  // These also reject a tensor without elements.
  void check_rank(std::string_view name, const Tensor& tensor, int64_t expected) const;
  void check_min_rank(std::string_view name, const Tensor& tensor, int64_t min_rank) const;

  // Returns `axis` as an index into the shape of `input`.
  int64_t check_axis(const Tensor& input, int64_t axis) const;

  kernels::ImageShape check_image(const Tensor& input) const;
  void check_geometry(ConvGeometry geometry, const kernels::ImageShape& input) const;

  // These return the number of output channels. `bias` may be undefined.
  int64_t check_conv(int64_t in_channels, const Tensor& weight, const Tensor& bias,
                     ConvGeometry geometry) const;
  int64_t check_filter_bank(int64_t in_channels, const Tensor& filters) const;

  void check_batch_norm(int64_t channels, const BatchNormState& state) const;
  void check_clamp(Clamp limits) const;

 private:
  std::string_view op_name_;
  DType dtype_;
};

inline Shape to_shape(const kernels::ImageShape& image) {
  return {image.batch, image.height, image.width, image.channels};
}

// `axis` is an index into `shape`.
inline kernels::AxisShape to_axis_shape(const Shape& shape, int64_t axis) {
  const auto position = shape.begin() + axis;
  return {count_elements(Shape(shape.begin(), position)), *position,
          count_elements(Shape(position + 1, shape.end()))};
}

}  // namespace patchcraft::ops
