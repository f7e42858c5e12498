// Average and max pooling.
#include <algorithm>

#include "kernels/eigen/kernels.h"
#include "kernels/eigen/views.h"

namespace patchcraft::kernels::eigen {
namespace {

// Calls body(image, y, x, output_offset) for each output pixel, on one thread per image: windows
// overlap, so the gradient kernels would otherwise have data races.
template <typename Body>
void for_each_output_pixel(const ImageShape& output, const Body& body) {
  parallel_for(output.batch, [&](int64_t image) {
    for (int64_t y = 0; y < output.height; ++y) {
      for (int64_t x = 0; x < output.width; ++x) body(image, y, x, output.offset(image, y, x));
    }
  });
}

template <typename T>
void average_pool(const PoolShape& shape, const T* input, T* output) {
  const ImageShape output_shape = shape.output();
  const int64_t channels = output_shape.channels;
  parallel_for(output_shape.batch * output_shape.height, [&](int64_t row) {
    const int64_t image = row / output_shape.height;
    const int64_t y = row % output_shape.height;
    Row<double> sum(channels);
    for (int64_t x = 0; x < output_shape.width; ++x) {
      sum.setZero();
      shape.for_each_input(image, y, x, [&](int64_t offset) {
        sum += as_row(input + offset, channels).template cast<double>();
      });
      as_row(output + output_shape.offset(image, y, x), channels) =
          (sum / shape.get_window_area(y, x)).template cast<T>();
    }
  });
}

template <typename T>
void average_pool_gradient(const PoolShape& shape, const T* grad_output, T* grad_input) {
  const int64_t channels = shape.input.channels;
  std::fill_n(grad_input, shape.input.size(), T{0});
  for_each_output_pixel(shape.output(), [&](int64_t image, int64_t y, int64_t x,
                                            int64_t output_offset) {
    const Row<T> gradient =
        as_row(grad_output + output_offset, channels) / static_cast<T>(shape.get_window_area(y, x));
    shape.for_each_input(
        image, y, x, [&](int64_t offset) { as_row(grad_input + offset, channels) += gradient; });
  });
}

template <typename T>
void max_pool(const PoolShape& shape, const T* input, T* output) {
  for_each_output_pixel(
      shape.output(), [&](int64_t image, int64_t y, int64_t x, int64_t output_offset) {
        for (int64_t c = 0; c < shape.input.channels; ++c)
          output[output_offset + c] = input[find_max_index(shape, input, image, y, x, c)];
      });
}

template <typename T>
void max_pool_gradient(const PoolShape& shape, const T* input, const T* grad_output,
                       T* grad_input) {
  std::fill_n(grad_input, shape.input.size(), T{0});
  for_each_output_pixel(shape.output(), [&](int64_t image, int64_t y, int64_t x,
                                            int64_t output_offset) {
    for (int64_t c = 0; c < shape.input.channels; ++c)
      grad_input[find_max_index(shape, input, image, y, x, c)] += grad_output[output_offset + c];
  });
}

}  // namespace

template <typename T>
void register_pool_kernels(KernelTable& table) {
  table.average_pool.function = average_pool<T>;
  table.average_pool_gradient.function = average_pool_gradient<T>;
  table.max_pool.function = max_pool<T>;
  table.max_pool_gradient.function = max_pool_gradient<T>;
}

template void register_pool_kernels<float>(KernelTable&);
template void register_pool_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
