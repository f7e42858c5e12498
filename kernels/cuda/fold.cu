#include "kernels/cuda/fold.cuh"

namespace patchcraft::kernels::cuda {
namespace {

constexpr int kFilterArea = kFilterSize * kFilterSize;
constexpr int kFilterRadius = kFilterSize / 2;
constexpr int kPartialKernelRowCount = 9 * kFilterArea * kRgbChannelCount;

// Identifies one row of partial_kernels, which holds a value per output channel.
struct PartialKernelIndex {
  __device__ PartialKernelIndex(int kernel_index, int uv, int color)
      : kernel_index(kernel_index), uv(uv), color(color) {}
  __device__ explicit PartialKernelIndex(int row)
      : PartialKernelIndex(row / kRgbChannelCount / kFilterArea,
                           row / kRgbChannelCount % kFilterArea, row % kRgbChannelCount) {}

  __device__ int row() const {
    return (kernel_index * kFilterArea + uv) * kRgbChannelCount + color;
  }

  // The input pixel's position relative to the output pixel.
  __device__ int y_offset() const {
    return kernel_index / 3 - 1 + uv / kFilterSize - kFilterRadius;
  }
  __device__ int x_offset() const {
    return kernel_index % 3 - 1 + uv % kFilterSize - kFilterRadius;
  }

  // The corresponding row of the 7x7 kernel.
  __device__ int folded_row() const {
    return ((y_offset() + kFoldedSize / 2) * kFoldedSize + x_offset() + kFoldedSize / 2) *
               kRgbChannelCount +
           color;
  }

  int kernel_index;  // The position in the 3x3 kernel.
  int uv;            // The position in the 5x5 filter.
  int color;
};

// Returns zero outside the image.
__device__ float load_byte_value(const ImageShape32& shape, const float* pixels, int image, int y,
                                 int x, int color) {
  return shape.contains(y, x) ? to_byte_value(pixels[shape.offset(image, y, x) + color]) : 0;
}

__device__ bool is_in_padding(const ImageShape32& shape, int y, int x, int kernel_index) {
  return !shape.contains(y + kernel_index / 3 - 1, x + kernel_index % 3 - 1);
}

// The position of vector `index` in a Border.
struct BorderCoordinates {
  __device__ BorderCoordinates(const Border& border, int64_t index)
      : channel(index * kVectorSize % border.shape.channels),
        slot(index * kVectorSize / border.shape.channels % border.slot_count()),
        image(index * kVectorSize / border.shape.channels / border.slot_count()),
        y(border.y(slot)),
        x(border.x(slot)) {}

  int channel;
  int slot;
  int image;
  int y;
  int x;
};

int64_t count_border_values(const BlockConv& conv) {
  return conv.input.batch * Border{ImageShape32(conv.output()), nullptr}.slot_count() *
         conv.out_channels;
}

void compute_border_correction(const BlockConv& conv, const float* partial_kernels,
                               float* correction) {
  const ImageShape32 shape(conv.input);
  const Border border{ImageShape32(conv.output()), correction};
  for_each(count_border_values(conv) / kVectorSize, [=] __device__(int64_t index) {
    const BorderCoordinates pixel(border, index);
    Vector sum = {};
    for (int kernel_index = 0; kernel_index < 9; ++kernel_index) {
      if (!is_in_padding(shape, pixel.y, pixel.x, kernel_index)) continue;
      for (int uv = 0; uv < kFilterArea; ++uv) {
        const PartialKernelIndex first(kernel_index, uv, 0);
        const int y = pixel.y + first.y_offset();
        const int x = pixel.x + first.x_offset();
        if (!shape.contains(y, x)) continue;
        for (int c = 0; c < kRgbChannelCount; ++c) {
          sum.add(load_byte_value(shape, conv.pixels, pixel.image, y, x, c),
                  read_as<Vector>(partial_kernels + (first.row() + c) * conv.out_channels +
                                  pixel.channel));
        }
      }
    }
    write_as(correction + index * kVectorSize, sum);
  });
}

// Stores grad_z for the border pixels, rounded to bf16 as in the tensor-core kernel, so that the
// correction cancels exactly.
void gather_border_gradient(const BlockConv& conv, const OutputGradient& grad_z,
                            const Border& border) {
  for_each(count_border_values(conv) / kVectorSize, [=] __device__(int64_t index) {
    const BorderCoordinates pixel(border, index);
    const GradientReader reader(grad_z, pixel.channel);
    write_as(
        border.values + index * kVectorSize,
        unpack(reader.compute(reader.fetch(border.shape.offset(pixel.image, pixel.y, pixel.x)))));
  });
}

// Computes [image, partial kernel row, out]: the gradient of partial_kernels through the border
// correction. A kernel position is in the padding along one border row, one border column, or both.
void compute_correction_gradients(const BlockConv& conv, const Border& grad_z, float* gradients) {
  const ImageShape32 shape(conv.input);
  const int vector_count = conv.out_channels / kVectorSize;
  for_each(conv.input.batch * kPartialKernelRowCount * vector_count, [=] __device__(int64_t index) {
    const int channel = index % vector_count * kVectorSize;
    const PartialKernelIndex term(index / vector_count % kPartialKernelRowCount);
    const int image = index / vector_count / kPartialKernelRowCount;
    Vector sum = {};
    const auto add_pixel = [&](int y, int x) {
      sum.add(load_byte_value(shape, conv.pixels, image, y + term.y_offset(), x + term.x_offset(),
                              term.color),
              read_as<Vector>(grad_z.find_pixel(image, y, x) + channel));
    };
    const int row = term.kernel_index / 3 == 0   ? 0
                    : term.kernel_index / 3 == 2 ? shape.height - 1
                                                 : -1;
    const int column = term.kernel_index % 3 == 0   ? 0
                       : term.kernel_index % 3 == 2 ? shape.width - 1
                                                    : -1;
    if (row >= 0 && shape.contains(row + term.y_offset(), 0)) {
#pragma unroll 4
      for (int x = 0; x < shape.width; ++x) add_pixel(row, x);
    }
    if (column >= 0 && shape.contains(0, column + term.x_offset())) {
      const int end = row > 0 ? row : shape.height;  // The row loop has added the corner.
#pragma unroll 4
      for (int y = row == 0 ? 1 : 0; y < end; ++y) add_pixel(y, column);
    }
    write_as(gradients + index * kVectorSize, sum);
  });
}

}  // namespace

FoldedConv fold_filter_bank(const BlockConv& conv) {
  const int out_channels = conv.out_channels;
  const int filter_count = conv.filter_count;
  const auto buffer = allocate_array<float>(int64_t{kPartialKernelRowCount} * out_channels);
  float* partial_kernels = buffer.get();
  for_each(int64_t{kPartialKernelRowCount} * out_channels, [=] __device__(int64_t index) {
    const PartialKernelIndex term(index / out_channels);
    const float* weights =
        conv.weight + (index % out_channels * kRgbChannelCount + term.color) * filter_count * 9;
    double sum = 0;
    for (int f = 0; f < filter_count; ++f)
      sum += double{conv.filters[f * kFilterArea + term.uv]} * weights[f * 9 + term.kernel_index];
    partial_kernels[index] = sum / kMaxByteValue;
  });

  const int size = kFoldedSize * kFoldedSize * kRgbChannelCount * out_channels;
  FoldedConv folded{allocate_array<float>(size), allocate_array<float>(count_border_values(conv))};
  float* kernel = folded.kernel.get();
  for_each(size, [=] __device__(int64_t index) {
    const int row = index / out_channels;
    double sum = 0;
    for (int kernel_index = 0; kernel_index < 9; ++kernel_index) {
      const int u = row / kRgbChannelCount / kFoldedSize - kernel_index / 3;
      const int v = row / kRgbChannelCount % kFoldedSize - kernel_index % 3;
      if (u < 0 || u >= kFilterSize || v < 0 || v >= kFilterSize) continue;
      const PartialKernelIndex term(kernel_index, u * kFilterSize + v, row % kRgbChannelCount);
      sum += partial_kernels[term.row() * out_channels + index % out_channels];
    }
    kernel[index] = sum;
  });
  compute_border_correction(conv, partial_kernels, folded.correction.get());
  return folded;
}

void fold_filter_bank_backward(const BlockConv& conv, const OutputGradient& grad_z,
                               const double* grad_kernel, float* gradient) {
  const int out_channels = conv.out_channels;
  const int filter_count = conv.filter_count;
  const int64_t size = int64_t{kPartialKernelRowCount} * out_channels;
  const auto border_buffer = allocate_array<float>(count_border_values(conv));
  const auto correction_buffer = allocate_array<float>(conv.input.batch * size);
  const auto partial_kernel_buffer = allocate_array<double>(size);
  const Border border{ImageShape32(conv.output()), border_buffer.get()};
  float* grad_correction = correction_buffer.get();
  double* grad_partial_kernels = partial_kernel_buffer.get();

  gather_border_gradient(conv, grad_z, border);
  compute_correction_gradients(conv, border, grad_correction);
  sum_columns<double>(
      conv.input.batch, size,
      [=] __device__(int64_t image, int64_t index) {
        return grad_correction[image * size + index];
      },
      [=] __device__(int64_t index, double correction) {
        const int row = PartialKernelIndex(index / out_channels).folded_row();
        grad_partial_kernels[index] =
            grad_kernel[row * out_channels + index % out_channels] - correction;
      });
  const int in_channels = kRgbChannelCount * filter_count;
  for_each(int64_t{out_channels} * in_channels * 9, [=] __device__(int64_t index) {
    const int in = index / 9 % in_channels;
    const int out = index / 9 / in_channels;
    double sum = 0;
    for (int uv = 0; uv < kFilterArea; ++uv) {
      sum += conv.filters[in % filter_count * kFilterArea + uv] *
             grad_partial_kernels[PartialKernelIndex(index % 9, uv, in / filter_count).row() *
                                      out_channels +
                                  out];
    }
    gradient[index] = sum / kMaxByteValue;
  });
}

}  // namespace patchcraft::kernels::cuda
