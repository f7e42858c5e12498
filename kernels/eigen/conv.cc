// Convolutions as matrix products ("im2col"), one output row at a time. Each row of the matrix X
// holds the input window of one output pixel, and W is the weight as [out_channels, window size]:
//
//     output = X W^T        grad_W = grad_output^T X        grad_X = grad_output W
#include <algorithm>
#include <vector>

#include "kernels/eigen/kernels.h"
#include "kernels/eigen/views.h"

namespace patchcraft::kernels::eigen {
namespace {

// Converts between images and X. The columns of X are ordered (channel, kernel row, kernel column),
// and `row` is an output row of the batch: row = image * output height + y.
class Im2col {
 public:
  // With a nonzero `tile_size`, each square of that size is zero-padded separately.
  explicit Im2col(const ConvShape& shape, int64_t tile_size = 0)
      : input_(shape.input),
        output_(shape.output()),
        geometry_(shape.geometry),
        tile_size_(tile_size) {}
  explicit Im2col(const FilterBankShape& shape)
      : Im2col({shape.input, 0, ConvGeometry::same(shape.filter_size)}, shape.tile_size) {}

  int64_t get_kernel_area() const { return geometry_.kernel_size * geometry_.kernel_size; }

  // Builds X from `input`, and calls body(X, row), for each output row in [begin, end).
  template <typename T, typename Body>
  void gather_windows(const T* input, int64_t begin, int64_t end, const Body& body) const {
    Matrix<T> windows;
    for (int64_t row = begin; row < end; ++row) {
      windows.setZero(output_.width, input_.channels * get_kernel_area());
      for_each_entry(row, [&](int64_t x, int64_t column, int64_t input_index) {
        windows(x, column) = input[input_index];
      });
      body(windows, row);
    }
  }

  // The adjoint ("col2im"): body(grad_X, row) computes grad_X, whose entries are then summed into
  // `grad_input`. Windows overlap, so one thread processes a whole image.
  template <typename T, typename Body>
  void scatter_windows(T* grad_input, const Body& body) const {
    std::fill_n(grad_input, input_.size(), T{0});
    parallel_for(input_.batch, [&](int64_t image) {
      Matrix<T> grad_windows(output_.width, input_.channels * get_kernel_area());
      for (int64_t row = image * output_.height; row < (image + 1) * output_.height; ++row) {
        body(grad_windows, row);
        for_each_entry(row, [&](int64_t x, int64_t column, int64_t input_index) {
          grad_input[input_index] += grad_windows(x, column);
        });
      }
    });
  }

 private:
  // Calls body(x, column, input_index) for each entry X(x, column) that is not padding.
  template <typename Body>
  void for_each_entry(int64_t row, const Body& body) const {
    const int64_t image = row / output_.height;
    const int64_t y = row % output_.height;
    const Interval row_range = geometry_.get_input_range(y, input_.height, tile_size_);
    for (int64_t x = 0; x < output_.width; ++x) {
      const Interval column_range = geometry_.get_input_range(x, input_.width, tile_size_);
      for (int64_t i = row_range.begin; i < row_range.end; ++i) {
        for (int64_t j = column_range.begin; j < column_range.end; ++j) {
          const int64_t kernel_index = (i - geometry_.get_input_start(y)) * geometry_.kernel_size +
                                       j - geometry_.get_input_start(x);
          const int64_t offset = input_.offset(image, i, j);
          for (int64_t c = 0; c < input_.channels; ++c)
            body(x, c * get_kernel_area() + kernel_index, offset + c);
        }
      }
    }
  }

  ImageShape input_;
  ImageShape output_;
  ConvGeometry geometry_;
  int64_t tile_size_;
};

// Views one image row as a [width, channels] matrix.
template <typename T>
auto view_row(T* images, const ImageShape& shape, int64_t row) {
  return as_matrix(images + row * shape.row_size(), shape.width, shape.channels);
}

template <typename T>
void conv2d(const ConvShape& shape, const T* input, const T* weight, const T* bias, T* output) {
  const ImageShape output_shape = shape.output();
  parallel_ranges(output_shape.batch * output_shape.height, [&](int64_t begin, int64_t end) {
    Im2col(shape).gather_windows(input, begin, end, [&](const Matrix<T>& windows, int64_t row) {
      // A temporary, because Eigen's summation order can depend on the alignment of the result.
      Matrix<T> product =
          windows * as_matrix(weight, shape.out_channels, windows.cols()).transpose();
      if (bias != nullptr) product.rowwise() += as_row(bias, shape.out_channels);
      view_row(output, output_shape, row) = product;
    });
  });
}

template <typename T>
void conv2d_input_gradient(const ConvShape& shape, const T* grad_output, const T* weight,
                           T* grad_input) {
  Im2col(shape).scatter_windows(grad_input, [&](Matrix<T>& grad_windows, int64_t row) {
    grad_windows.noalias() = view_row(grad_output, shape.output(), row) *
                             as_matrix(weight, shape.out_channels, grad_windows.cols());
  });
}

template <typename T>
void conv2d_weight_gradient(const ConvShape& shape, const T* input, const T* grad_output,
                            T* grad_weight) {
  const ImageShape output_shape = shape.output();
  const Im2col im2col(shape);
  const int64_t column_count = shape.input.channels * im2col.get_kernel_area();
  auto total = as_matrix(grad_weight, shape.out_channels, column_count);
  total.setZero();

  // One partial sum per image, added in order, so that results depend neither on the thread count
  // nor on the chunk size. The chunks bound the memory of the partial sums.
  constexpr int64_t kMaxChunkElementCount = int64_t{1} << 24;
  constexpr int64_t kMinChunkSize = 8;  // So that large weights still use several threads.
  const int64_t chunk_size =
      std::max(kMaxChunkElementCount / std::max<int64_t>(total.size(), 1), kMinChunkSize);
  std::vector<Matrix<T>> partial_sums;
  for (int64_t first_image = 0; first_image < output_shape.batch; first_image += chunk_size) {
    partial_sums.resize(std::min(chunk_size, output_shape.batch - first_image));
    parallel_for(std::ssize(partial_sums), [&](int64_t i) {
      partial_sums[i].setZero(shape.out_channels, column_count);
      const auto accumulate_row = [&](const Matrix<T>& windows, int64_t row) {
        partial_sums[i].noalias() += view_row(grad_output, output_shape, row).transpose() * windows;
      };
      const int64_t first_row = (first_image + i) * output_shape.height;
      im2col.gather_windows(input, first_row, first_row + output_shape.height, accumulate_row);
    });
    for (const Matrix<T>& partial_sum : partial_sums) total += partial_sum;
  }
}

// A filter bank views X as [width * channels, kernel area]: one row per channel of each window.

template <typename T>
void filter_bank(const FilterBankShape& shape, const T* input, const T* filters, T* output) {
  const Im2col im2col(shape);
  const int64_t row_size = shape.input.row_size();
  const int64_t kernel_area = im2col.get_kernel_area();
  parallel_ranges(shape.input.batch * shape.input.height, [&](int64_t begin, int64_t end) {
    im2col.gather_windows(input, begin, end, [&](const Matrix<T>& windows, int64_t row) {
      as_matrix(output + row * row_size * shape.filter_count, row_size, shape.filter_count)
          .noalias() = as_matrix(windows.data(), row_size, kernel_area) *
                       as_matrix(filters, shape.filter_count, kernel_area).transpose();
    });
  });
}

template <typename T>
void filter_bank_gradient(const FilterBankShape& shape, const T* grad_output, const T* filters,
                          T* grad_input) {
  const Im2col im2col(shape);
  const int64_t row_size = shape.input.row_size();
  const int64_t kernel_area = im2col.get_kernel_area();
  im2col.scatter_windows(grad_input, [&](Matrix<T>& grad_windows, int64_t row) {
    as_matrix(grad_windows.data(), row_size, kernel_area).noalias() =
        as_matrix(grad_output + row * row_size * shape.filter_count, row_size, shape.filter_count) *
        as_matrix(filters, shape.filter_count, kernel_area);
  });
}

}  // namespace

template <typename T>
void register_conv_kernels(KernelTable& table) {
  table.conv2d.function = conv2d<T>;
  table.conv2d_input_gradient.function = conv2d_input_gradient<T>;
  table.conv2d_weight_gradient.function = conv2d_weight_gradient<T>;
  table.filter_bank.function = filter_bank<T>;
  table.filter_bank_gradient.function = filter_bank_gradient<T>;
}

template void register_conv_kernels<float>(KernelTable&);
template void register_conv_kernels<double>(KernelTable&);

}  // namespace patchcraft::kernels::eigen
