// Convolutions as matrix products on cuBLAS. As in kernels/eigen/conv.cc, each row of X holds the
// input window of one output pixel ("im2col"), and W is the weight as [out_channels, window size]:
//
//     output = X W^T        grad_W = grad_output^T X        grad_X = grad_output W
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/launch.cuh"

namespace patchcraft::kernels::cuda {
namespace {

// The layout of X for a batch. Its columns are ordered (channel, kernel row, kernel column).
struct Im2col {
  ImageShape input;
  ConvGeometry geometry;
  int64_t tile_size = 0;

  // X is this shape with an additional axis of length get_kernel_area().
  __host__ __device__ ImageShape get_window_grid() const {
    return geometry.output(input, input.channels);
  }
  __host__ __device__ int64_t get_kernel_area() const {
    return geometry.kernel_size * geometry.kernel_size;
  }
  int64_t size() const { return get_window_grid().size() * get_kernel_area(); }
};

// Builds X. Each thread copies one channel of one window.
void gather_windows(const Im2col& im2col, const float* input, float* x) {
  for_each(im2col.get_window_grid().size(), [=] __device__(int64_t index) {
    const ElementCoordinates element(im2col.get_window_grid(), index);
    const auto& [shape, geometry, tile_size] = im2col;
    const Interval rows = geometry.get_input_range(element.y, shape.height, tile_size);
    const Interval columns = geometry.get_input_range(element.x, shape.width, tile_size);
    const int64_t top = geometry.get_input_start(element.y);
    const int64_t left = geometry.get_input_start(element.x);
    float* destination = x + index * im2col.get_kernel_area();
    for (int64_t i = top; i < top + geometry.kernel_size; ++i) {
      for (int64_t j = left; j < left + geometry.kernel_size; ++j) {
        const bool is_inside = rows.contains(i) && columns.contains(j);
        *destination++ = is_inside ? input[shape.offset(element.image, i, j) + element.channel] : 0;
      }
    }
  });
}

// The adjoint of gather_windows ("col2im"). Windows overlap, so each thread sums the entries of one
// input element.
void scatter_windows(const Im2col& im2col, const float* grad_x, float* grad_input) {
  for_each(im2col.input.size(), [=] __device__(int64_t index) {
    const auto& [shape, geometry, tile_size] = im2col;
    const ElementCoordinates element(shape, index);
    const Interval rows = geometry.get_output_range(element.y, shape.height);
    const Interval columns = geometry.get_output_range(element.x, shape.width);
    float sum = 0;
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      if (!geometry.get_input_range(i, shape.height, tile_size).contains(element.y)) continue;
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        if (!geometry.get_input_range(j, shape.width, tile_size).contains(element.x)) continue;
        const int64_t window = im2col.get_window_grid().offset(element.image, i, j);
        const int64_t kernel_index =
            (element.y - geometry.get_input_start(i)) * geometry.kernel_size + element.x -
            geometry.get_input_start(j);
        sum += grad_x[(window + element.channel) * im2col.get_kernel_area() + kernel_index];
      }
    }
    grad_input[index] = sum;
  });
}

// X is up to get_kernel_area() times as large as the input, so it is built for one group of images
// at a time. The size of a full group is independent of the batch size.
Im2col resize_to_full_group(Im2col im2col) {
  const size_t max_bytes = std::min(get_gpu_properties().totalGlobalMem / 256, size_t{128} << 20);
  im2col.input.batch = 1;
  im2col.input.batch = std::clamp<int64_t>(max_bytes / sizeof(float) / im2col.size(), 1, 256);
  return im2col;
}

// Calls body(group, x, first_image) for each group. `x` is a buffer for the X of a full group.
template <typename Body>
void for_each_group(const Im2col& batch, const Body& body) {
  Im2col group = resize_to_full_group(batch);
  const int64_t group_size = group.input.batch;
  const DeviceArray<float> x = allocate_array<float>(group.size());
  for (int64_t first_image = 0; first_image < batch.input.batch; first_image += group_size) {
    group.input.batch = std::min(group_size, batch.input.batch - first_image);
    body(group, x.get(), first_image);
  }
}

// `bias` is [out_channels], or null.
void copy_with_bias(int64_t count, const float* product, const float* bias, int64_t out_channels,
                    float* output) {
  for_each(count, [=] __device__(int64_t i) {
    output[i] = product[i] + (bias != nullptr ? bias[i % out_channels] : 0);
  });
}

// output = X W^T + bias. The summation order of cuBLAS depends on shapes and addresses. So that an
// image's result does not depend on its batch, cuBLAS always gets a full group in separate buffers.
void multiply_windows(const Im2col& batch, const float* input, const Matrix& weight,
                      const float* bias, float* output) {
  const Im2col full_group = resize_to_full_group(batch);
  const int64_t row_count = full_group.size() / weight.column_count;
  const int64_t outputs_per_image = row_count / full_group.input.batch * weight.row_count;
  const DeviceArray<float> product = allocate_array<float>(row_count * weight.row_count);
  for_each_group(batch, [&](const Im2col& group, float* x, int64_t first_image) {
    gather_windows(group, input + batch.input.offset(first_image, 0), x);
    if (group.size() < full_group.size())
      fill(full_group.size() - group.size(), 0, x + group.size());
    multiply_matrices({x, row_count, weight.column_count}, weight.transpose(), product.get());
    copy_with_bias(group.input.batch * outputs_per_image, product.get(), bias, weight.row_count,
                   output + first_image * outputs_per_image);
  });
}

// A convolution of 1x1 images in one launch, which is faster than cuBLAS at this size.
void apply_linear(int64_t batch, int64_t in_channels, int64_t out_channels, const float* input,
                  const float* weight, const float* bias, float* output) {
  sum_columns<double>(
      in_channels, batch * out_channels,
      [=] __device__(int64_t c, int64_t i) {
        return double{input[i / out_channels * in_channels + c]} *
               weight[i % out_channels * in_channels + c];
      },
      [=] __device__(int64_t i, double sum) {
        output[i] = sum + (bias != nullptr ? bias[i % out_channels] : 0);
      });
}

Matrix view_weight(const ConvShape& shape, const float* weight) {
  const int64_t kernel_size = shape.geometry.kernel_size;
  return {weight, shape.out_channels, shape.input.channels * kernel_size * kernel_size};
}

// Views the part of `grad_output` that belongs to `group` as [pixels, out_channels].
Matrix view_grad_output(const ConvShape& shape, const float* grad_output, const Im2col& group,
                        int64_t first_image) {
  return {grad_output + shape.output().offset(first_image, 0),
          group.get_window_grid().pixel_count(), shape.out_channels};
}

void conv2d(const ConvShape& shape, const float* input, const float* weight, const float* bias,
            float* output) {
  const ImageShape image = shape.input;
  if (image.pixel_count() == image.batch && shape.geometry == ConvGeometry{}) {
    apply_linear(image.batch, image.channels, shape.out_channels, input, weight, bias, output);
  } else {
    multiply_windows({image, shape.geometry}, input, view_weight(shape, weight), bias, output);
  }
}

void conv2d_input_gradient(const ConvShape& shape, const float* grad_output, const float* weight,
                           float* grad_input) {
  const Im2col batch{shape.input, shape.geometry};
  for_each_group(batch, [&](const Im2col& group, float* grad_x, int64_t first_image) {
    multiply_matrices(view_grad_output(shape, grad_output, group, first_image),
                      view_weight(shape, weight), grad_x);
    scatter_windows(group, grad_x, grad_input + shape.input.offset(first_image, 0));
  });
}

void conv2d_weight_gradient(const ConvShape& shape, const float* input, const float* grad_output,
                            float* grad_weight) {
  const Im2col batch{shape.input, shape.geometry};
  for_each_group(batch, [&](const Im2col& group, float* x, int64_t first_image) {
    const Matrix gradient = view_grad_output(shape, grad_output, group, first_image);
    gather_windows(group, input + shape.input.offset(first_image, 0), x);
    multiply_matrices(gradient.transpose(),
                      {x, gradient.row_count, group.size() / gradient.row_count}, grad_weight,
                      /*beta=*/first_image == 0 ? 0 : 1);
  });
}

// A filter bank views X as [pixels * channels, kernel area]: one row per channel of each window.

void filter_bank(const FilterBankShape& shape, const float* input, const float* filters,
                 float* output) {
  const Im2col batch{shape.input, ConvGeometry::same(shape.filter_size), shape.tile_size};
  multiply_windows(batch, input, {filters, shape.filter_count, batch.get_kernel_area()}, nullptr,
                   output);
}

void filter_bank_gradient(const FilterBankShape& shape, const float* grad_output,
                          const float* filters, float* grad_input) {
  const Im2col batch{shape.input, ConvGeometry::same(shape.filter_size), shape.tile_size};
  for_each_group(batch, [&](const Im2col& group, float* grad_x, int64_t first_image) {
    const int64_t offset = shape.input.offset(first_image, 0);
    multiply_matrices(
        {grad_output + offset * shape.filter_count, group.input.size(), shape.filter_count},
        {filters, shape.filter_count, group.get_kernel_area()}, grad_x);
    scatter_windows(group, grad_x, grad_input + offset);
  });
}

}  // namespace

void register_conv_kernels(KernelTable& table) {
  table.conv2d.function = conv2d;
  table.conv2d_input_gradient.function = conv2d_input_gradient;
  table.conv2d_weight_gradient.function = conv2d_weight_gradient;
  table.filter_bank.function = filter_bank;
  table.filter_bank_gradient.function = filter_bank_gradient;
}

}  // namespace patchcraft::kernels::cuda
