// Average and max pooling. Windows overlap, so the gradient kernels use one thread per input
// element, which sums over the windows that contain it.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

int64_t get_max_window_length(const PoolAxis& axis) {
  int64_t max_length = 0;
  for (int64_t i = 0; i < axis.get_output_length(); ++i)
    max_length = std::max(max_length, axis.get_window(i).size());
  return max_length;
}

// Returns the sum of term(y, x) over the output pixels whose windows contain the input `element`.
template <typename Term>
__device__ float sum_over_windows(const PoolShape& shape, const ElementCoordinates& element,
                                  const Term& term) {
  const Interval rows = shape.rows.get_output_range(element.y);
  const Interval columns = shape.columns.get_output_range(element.x);
  float sum = 0;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = columns.begin; x < columns.end; ++x) sum += term(y, x);
  }
  return sum;
}

void average_pool(const PoolShape& shape, const float* input, float* output) {
  const ImageShape output_shape = shape.output();
  sum_columns<double>(  // Each term is one row of a window, which can be a whole image.
      get_max_window_length(shape.rows), output_shape.size(),
      [=] __device__(int64_t row, int64_t index) {
        const ElementCoordinates element(output_shape, index);
        const Interval rows = shape.rows.get_input_range(element.y);
        const Interval columns = shape.columns.get_input_range(element.x);
        double sum = 0;
        for (int64_t x = columns.begin; row < rows.size() && x < columns.end; ++x)
          sum += input[shape.input.offset(element.image, rows.begin + row, x) + element.channel];
        return sum;
      },
      [=] __device__(int64_t index, double sum) {
        const ElementCoordinates element(output_shape, index);
        output[index] = sum / shape.get_window_area(element.y, element.x);
      });
}

void average_pool_gradient(const PoolShape& shape, const float* grad_output, float* grad_input) {
  const ImageShape output_shape = shape.output();
  for_each(shape.input.size(), [=] __device__(int64_t index) {
    const ElementCoordinates element(shape.input, index);
    grad_input[index] = sum_over_windows(shape, element, [&](int64_t y, int64_t x) {
      return grad_output[output_shape.offset(element.image, y, x) + element.channel] /
             static_cast<float>(shape.get_window_area(y, x));
    });
  });
}

void max_pool(const PoolShape& shape, const float* input, float* output) {
  const ImageShape output_shape = shape.output();
  for_each(output_shape.size(), [=] __device__(int64_t index) {
    const ElementCoordinates element(output_shape, index);
    output[index] =
        input[find_max_index(shape, input, element.image, element.y, element.x, element.channel)];
  });
}

void max_pool_gradient(const PoolShape& shape, const float* input, const float* grad_output,
                       float* grad_input) {
  const ImageShape output_shape = shape.output();
  for_each(shape.input.size(), [=] __device__(int64_t index) {
    const ElementCoordinates element(shape.input, index);
    grad_input[index] = sum_over_windows(shape, element, [&](int64_t y, int64_t x) {
      if (find_max_index(shape, input, element.image, y, x, element.channel) != index) return 0.0F;
      return grad_output[output_shape.offset(element.image, y, x) + element.channel];
    });
  });
}

}  // namespace

void register_pool_kernels(KernelTable& table) {
  table.average_pool.function = average_pool;
  table.average_pool_gradient.function = average_pool_gradient;
  table.max_pool.function = max_pool;
  table.max_pool_gradient.function = max_pool_gradient;
}

}  // namespace patchcraft::kernels::cuda
