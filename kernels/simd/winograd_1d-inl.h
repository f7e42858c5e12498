// Computes a tile row by Winograd F(m, r) vertically and direct convolution horizontally. For 7x7
// and m = 6 that is 14 multiplications per pixel and channel pair instead of 49.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// kInChannels and kOutChannels are 0 if known only at run time. See Winograd2d for why they are
// template parameters, and for HWY_NOINLINE.
template <int kTile, int kKernelSize, int kInChannels, int kOutChannels>
class Winograd1d {
 public:
  explicit Winograd1d(const TileRow& tile_row)
      : tile_row_(tile_row), row_stride_(get_padded_row_size(*tile_row.conv, tile_row.width)) {}

  // forward() and backward() process only the constructor's tile row.
  void forward(std::span<const TileRow> /*tile_rows*/) const {
    constexpr int64_t kStripWidth = 8;  // So that the products stay in the L1 cache.
    transform_columns();
    for (int64_t left = 0; left < tile_row_.width; left += kStripWidth) {
      const int64_t pixel_count = std::min(kStripWidth, tile_row_.width - left);
      Prefetcher prefetcher;
      if (!tile_row_.subtract)
        prefetcher.add(tile_row_.output.data(), kTile, left + 2 * kStripWidth, kStripWidth,
                       tile_row_.width, out_channels());
      multiply_points(left, pixel_count, prefetcher);
      write_columns(left, pixel_count);
    }
  }

  // Computes only the weight gradient. With border kernels, it skips the first and last column.
  void backward(std::span<const GradientTileRow> tile_rows) const {
    const GradientTileRow& gradient_row = tile_rows.front();
    const int64_t begin = tile_row_.conv->has_border_kernels() ? 1 : 0;
    const int64_t end = tile_row_.width - begin;
    transform_columns();
    for (int64_t left = begin; left < end; left += kWinograd1dStripWidth) {
      const int64_t pixel_count = std::min(kWinograd1dStripWidth, end - left);
      transform_gradient(gradient_row, left, pixel_count);
      const bool is_last_strip = left + pixel_count == end;
      Prefetcher prefetcher;
      for (const InputRows* rows : {&gradient_row.z, &gradient_row.grad_output}) {
        prefetcher.add(&rows->pointers[kKernelSize / 2 + (is_last_strip ? kTile : 0)], kTile,
                       is_last_strip ? begin : left + pixel_count, kWinograd1dStripWidth,
                       tile_row_.width, out_channels());
      }
      accumulate_grad_weight(left, pixel_count, prefetcher, gradient_row.grad_weight_sums);
    }
  }

  // Direct convolution. Per kernel row: [pixels, size * in] x [size * in, out].
  HWY_NOINLINE void forward_border(const BorderSegment& segment) const {
    const auto [row_stride, pixel_stride] = gather_border_input(segment);
    // In a vertical segment, the same kernel columns are in the padding for every pixel.
    const int64_t left = segment.x - kKernelSize / 2;
    const int64_t first = segment.is_vertical ? std::max<int64_t>(-left, 0) : 0;
    const int64_t end =
        segment.is_vertical ? std::min<int64_t>(kKernelSize, tile_row_.width - left) : kKernelSize;
    const float* kernel = tile_row_.conv->border_kernels[segment.edge_mask].data();
    std::fill_n(products(), kTile * out_channels(), 0.0F);
    for (int64_t i = 0; i < kKernelSize; ++i) {
      if (!overlaps_image(segment, i)) continue;
      multiply_rows<kTile, OutputMode::add>(
          {border_input() + i * row_stride + first * in_channels(), pixel_stride, 1,
           (end - first) * in_channels(),
           kernel + (i * kKernelSize + first) * in_channels() * out_channels(), out_channels(),
           products()},
          0);
    }
    const OutputWriter<kTile != kTrainingTile> writer(tile_row_);
    for_each_pixel(segment, [&](int64_t pixel, int64_t row, int64_t x) {
      for (int64_t c = 0; c < out_channels(); c += kLanes) {
        const Vector sum = load(products() + pixel * out_channels() + c);
        writer.write(&sum, 1, row, x * out_channels(), c);
      }
    });
  }

  // The gradient of a border kernel. Per kernel row: [size * in, pixels] x [pixels, out].
  HWY_NOINLINE void backward_border(const GradientTileRow& gradient_row,
                                    const BorderSegment& segment, float* sums) const {
    const auto [row_stride, pixel_stride] = gather_border_input(segment);
    for (int64_t c = 0; c < out_channels(); c += kLanes) {
      const GradientReader read(gradient_row, c);
      for_each_pixel(segment, [&](int64_t pixel, int64_t row, int64_t x) {
        store(read(kKernelSize / 2 + row, x * out_channels()),
              products() + pixel * out_channels() + c);
      });
    }
    for (int64_t i = 0; i < kKernelSize; ++i) {
      if (!overlaps_image(segment, i)) continue;
      const MatmulArguments product{border_input() + i * row_stride,
                                    1,
                                    pixel_stride,
                                    segment.pixel_count,
                                    products(),
                                    out_channels(),
                                    sums + i * kKernelSize * in_channels() * out_channels()};
      for (int64_t block = 0; block < in_channels(); ++block)
        multiply_rows<kKernelSize, OutputMode::add>(product, block * kKernelSize);
    }
  }

 private:
  using W = Winograd<kTile, kKernelSize>;

  int64_t in_channels() const {
    return kInChannels != 0 ? kInChannels : tile_row_.conv->in_channels;
  }
  int64_t out_channels() const {
    return kOutChannels != 0 ? kOutChannels : tile_row_.conv->out_channels;
  }

  int64_t get_scratch_stride() const {
    return get_point_stride(kWinograd1dStripWidth, out_channels());
  }
  float* products() const { return tile_row_.scratch; }  // [point, pixel, channel]
  // [point, padded row]
  float* transformed() const { return products() + W::kPointCount * get_scratch_stride(); }
  float* border_input() const { return transformed() + W::kPointCount * row_stride_; }

  template <typename Body>
  HWY_INLINE static void for_each_pixel(const BorderSegment& segment, const Body& body) {
    for (int64_t i = 0; i < segment.pixel_count; ++i)
      body(i, segment.row + (segment.is_vertical ? i : 0),
           segment.x + (segment.is_vertical ? 0 : i));
  }

  bool overlaps_image(const BorderSegment& segment, int64_t kernel_row) const {
    return segment.is_vertical || tile_row_.input.is_inside[segment.row + kernel_row];
  }

  // Copies the segment's zero-padded input to border_input(). Returns the stride between kernel
  // rows and the stride between the segment's pixels.
  HWY_NOINLINE std::pair<int64_t, int64_t> gather_border_input(const BorderSegment& segment) const {
    const int64_t rows = segment.is_vertical ? segment.pixel_count + kKernelSize - 1 : kKernelSize;
    const int64_t columns = segment.is_vertical ? kKernelSize : W::kPointCount;
    const int64_t left = segment.x - kKernelSize / 2;
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + columns, tile_row_.width);
    std::fill_n(border_input(), W::kPointCount * kKernelSize * in_channels(), 0.0F);
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(tile_row_.input.pointers[segment.row + i] + begin * in_channels(),
                  (end - begin) * in_channels(),
                  border_input() + (i * columns + begin - left) * in_channels());
    }
    return {columns * in_channels(), (segment.is_vertical ? columns : 1) * in_channels()};
  }

  // The input transform B d. An image row is treated as a flat array, so the channel count is
  // arbitrary.
  HWY_NOINLINE void transform_columns() const {
    const int64_t size = tile_row_.width * in_channels();
    float* const out = transformed() + kKernelSize / 2 * in_channels();  // Skips the left padding.
    Vector d[W::kPointCount];
    int64_t first = 0;
    for (; first + kLanes <= size; first += kLanes) {
      PATCHCRAFT_UNROLL
      for (int i = 0; i < W::kPointCount; ++i) d[i] = load(tile_row_.input.pointers[i] + first);
      transform_centered_input<W>(d, out + first, row_stride_);
    }
    if (first == size) return;
    for (int i = 0; i < W::kPointCount; ++i) {
      float tail[kLanes] = {};
      std::copy(tile_row_.input.pointers[i] + first, tile_row_.input.pointers[i] + size, tail);
      d[i] = load(tail);
    }
    transform_centered_input<W>(d, out + first, row_stride_);
  }

  // Per point: [pixels, size * in] x [size * in, out]. With channels last, a pixel's input window
  // is contiguous and overlaps the next pixel's, so the left matrix is a strided view.
  HWY_NOINLINE void multiply_points(int64_t left, int64_t pixel_count,
                                    Prefetcher& prefetcher) const {
    const int64_t depth = kKernelSize * in_channels();
    prefetcher.set_step_count(W::kPointCount * count_prefetch_steps(pixel_count));
    const float* weights = tile_row_.conv->transformed.data();
    // The windows overlap. If GCC knows their stride, it keeps shared inputs in registers and, with
    // only 16 registers, spills the accumulators. The empty asm statement hides the stride's value.
    int64_t window_stride = in_channels();
    if constexpr (kBlockRows == 4) asm("" : "+r"(window_stride));
    for (int64_t point = 0; point < W::kPointCount; ++point) {
      multiply(pixel_count,
               {transformed() + point * row_stride_ + left * in_channels(), window_stride, 1, depth,
                weights + point * depth * out_channels(), out_channels(),
                products() + point * get_scratch_stride()},
               prefetcher);
    }
  }

  // Applies the output transform A to the products and writes the output.
  HWY_NOINLINE void write_columns(int64_t left, int64_t pixel_count) const {
    const int64_t channels = out_channels();
    const int64_t stride = get_scratch_stride();
    const float* const in = products();
    const OutputWriter<kTile != kTrainingTile> writer(tile_row_);
    Vector y[kTile];
    for (int64_t pixel = 0; pixel < pixel_count; ++pixel) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        transform_output<W>(in + pixel * channels + c, stride, y);
        writer.write(y, kTile, 0, (left + pixel) * channels, c);
      }
    }
  }

  // A^T grad_z: the gradient of the products, stored in products().
  HWY_NOINLINE void transform_gradient(const GradientTileRow& gradient_row, int64_t left,
                                       int64_t pixel_count) const {
    const int64_t channels = out_channels();
    const int64_t stride = get_scratch_stride();
    float* const out = products();
    Vector y[kTile];
    for (int64_t c = 0; c < channels; c += kLanes) {
      const GradientReader read(gradient_row, c);
      for (int64_t pixel = 0; pixel < pixel_count; ++pixel) {
        PATCHCRAFT_UNROLL
        for (int i = 0; i < kTile; ++i) y[i] = read(kKernelSize / 2 + i, (left + pixel) * channels);
        transform_output_gradient<W>(y, out + pixel * channels + c, stride);
      }
    }
  }

  // Per point: [size * in, pixels] x [pixels, out].
  HWY_NOINLINE void accumulate_grad_weight(int64_t left, int64_t pixel_count,
                                           Prefetcher& prefetcher, float* sums) const {
    const int64_t rows = kKernelSize * in_channels();
    prefetcher.set_step_count(W::kPointCount * in_channels());
    for (int64_t point = 0; point < W::kPointCount; ++point) {
      const MatmulArguments product{transformed() + point * row_stride_ + left * in_channels(),
                                    1,
                                    in_channels(),
                                    pixel_count,
                                    products() + point * get_scratch_stride(),
                                    out_channels(),
                                    sums + point * rows * out_channels()};
      for (int64_t block = 0; block < in_channels(); ++block) {
        prefetcher.step();
        multiply_rows<kKernelSize, OutputMode::add>(product, block * kKernelSize);
      }
    }
  }

  const TileRow& tile_row_;
  int64_t row_stride_;
};

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
