// Computes a tile row by Winograd F(m x m, 3 x 3): (m + 2)^2 multiplications per tile and channel
// pair instead of 9 m^2.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// kChannels is the count of both input and output channels, or 0 if known only at run time;
// constant strides make the matrix products a sixth faster. The stages are HWY_NOINLINE so that one
// stage's constants do not occupy another's registers.
template <Pass kPass, int kTile, int kChannels>
class Winograd2d {
 public:
  // `first_tile` is the index of this tile row's first tile within a shared strip.
  explicit Winograd2d(const TileRow& tile_row, int64_t first_tile = 0)
      : tile_row_(tile_row), first_tile_(first_tile) {}

  // tile_rows[0] is the constructor's tile row.
  void forward(std::span<const TileRow> tile_rows) const {
    for (int64_t strip_x = 0; strip_x < tile_row_.width; strip_x += kStripWidth) {
      Prefetcher prefetcher;
      for_each_tile_row(tile_rows, [&](const Winograd2d& kernel, const TileRow& tile_row) {
        if constexpr (kPass == Pass::training) {
          kernel.transform_windows(strip_x, [&](int64_t c) {
            return ActivatedReader(tile_row.input, *tile_row.input_activation, c);
          });
        } else {
          kernel.transform_windows(strip_x,
                                   [&](int64_t c) { return InputReader(tile_row.input, c); });
        }
        prefetcher.add(tile_row.output.data(), kTile, strip_x, kStripWidth, tile_row.width,
                       out_channels());
        prefetch_next_strip(prefetcher, strip_x, tile_row.input, 0, kWindowSize, in_channels());
      });
      multiply_points(count_tiles(strip_x) * std::ssize(tile_rows), prefetcher, nullptr);
      for_each_tile_row(tile_rows, [&](const auto& kernel, auto&) { kernel.write_tiles(strip_x); });
    }
  }

  // The input gradient is a convolution of grad_z with the transposed weights, which the tile row
  // holds: so here in_channels() counts the channels of z, and out_channels() those of the input.
  // The weight gradient is the weight gradient of that same convolution, with the forward pass's
  // input as its grad_output. One transform of grad_z therefore serves both.
  void backward(std::span<const GradientTileRow> tile_rows) const {
    for (int64_t strip_x = 0; strip_x < tile_row_.width; strip_x += kStripWidth) {
      Prefetcher prefetcher;
      for_each_tile_row(tile_rows, [&](const Winograd2d& kernel, const GradientTileRow& tile_row) {
        kernel.transform_windows(strip_x, [&](int64_t c) { return GradientReader(tile_row, c); });
        kernel.transform_input_tiles(strip_x);
        prefetcher.add(tile_row.output.data(), kTile, strip_x, kStripWidth, tile_row.width,
                       out_channels());
        prefetch_next_strip(prefetcher, strip_x, tile_row.z, 0, kWindowSize, in_channels());
        prefetch_next_strip(prefetcher, strip_x, tile_row.grad_output, 0, kWindowSize,
                            in_channels());
        prefetch_next_strip(prefetcher, strip_x, tile_row.input, 1, kTile, out_channels());
      });
      multiply_points(count_tiles(strip_x) * std::ssize(tile_rows), prefetcher,
                      tile_rows.front().grad_weight_sums);
      for_each_tile_row(tile_rows, [&](const auto& kernel, auto&) { kernel.write_tiles(strip_x); });
    }
  }

 private:
  using W = Winograd<kTile, 3>;
  static constexpr int64_t kWindowSize = W::kPointCount;
  static constexpr int64_t kTilesPerStrip =
      get_tiles_per_strip(kPass, kChannels == kSpecializedChannelCount);
  static constexpr int64_t kStripWidth = kTilesPerStrip * kTile;

  int64_t in_channels() const { return kChannels != 0 ? kChannels : tile_row_.conv->in_channels; }
  int64_t out_channels() const { return kChannels != 0 ? kChannels : tile_row_.conv->out_channels; }
  int64_t count_tiles(int64_t strip_x) const {
    return divide_rounding_up(std::min(kStripWidth, tile_row_.width - strip_x), kTile);
  }

  // Several tile rows are passed only if they fit in one strip together.
  template <typename AnyTileRow, typename Body>
  HWY_INLINE void for_each_tile_row(std::span<const AnyTileRow> tile_rows, const Body& body) const {
    for (int64_t i = 0; i < std::ssize(tile_rows); ++i)
      body(Winograd2d(tile_rows[i], i * count_tiles(0)), tile_rows[i]);
  }

  // products(), windows() and input_tiles() are [point, tile, channel]. To reduce the cache
  // footprint, the products of point p overwrite the window of point p - 1.
  int64_t get_scratch_stride() const {
    return get_point_stride(kTilesPerStrip, std::max(in_channels(), out_channels()));
  }
  float* products() const { return tile_row_.scratch; }
  float* windows() const { return products() + get_scratch_stride(); }
  float* input_tiles() const {
    return windows() + kWindowSize * kWindowSize * get_scratch_stride();
  }

  void prefetch_next_strip(Prefetcher& prefetcher, int64_t strip_x, const InputRows& rows,
                           int64_t first, int64_t count, int64_t channels) const {
    const bool is_last_strip = strip_x + kStripWidth >= tile_row_.width;
    prefetcher.add(&rows.pointers[first + (is_last_strip ? kTile : 0)], count,
                   is_last_strip ? 0 : strip_x + kStripWidth, kStripWidth + 1, tile_row_.width,
                   channels);
  }

  // Applies the 1-D `transform` to the columns, then to the rows, of the kSize x kSize pixels
  // centered on each tile.
  template <int kSize, typename MakeReader, typename Transform>
  HWY_INLINE void transform_2d(int64_t strip_x, int64_t channels, const MakeReader& make_reader,
                               const Transform& transform, float* out) const {
    constexpr int kMargin = (kSize - kTile) / 2;
    const int64_t stride = get_scratch_stride();
    const int64_t width = tile_row_.width;
    HWY_ALIGN float columns[kWindowSize * kSize * kLanes];  // [point, column]
    Vector d[kSize];
    for (int64_t tile = 0, tile_count = count_tiles(strip_x); tile < tile_count; ++tile) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        const auto read = make_reader(c);
        for (int64_t j = 0; j < kSize; ++j) {
          const int64_t x = strip_x + tile * kTile + j - kMargin;
          const bool is_inside = x >= 0 && x < width;
          PATCHCRAFT_UNROLL
          for (int i = 0; i < kSize; ++i)
            d[i] = is_inside ? read(i + 1 - kMargin, x * channels) : splat(0);
          transform(d, columns + j * kLanes, kSize * kLanes);
        }
        for (int64_t i = 0; i < kWindowSize; ++i) {
          PATCHCRAFT_UNROLL
          for (int j = 0; j < kSize; ++j) d[j] = load(columns + (i * kSize + j) * kLanes);
          transform(d, out + i * kWindowSize * stride + tile * channels + c, stride);
        }
      }
    }
  }

  // The input transform B d B^T of each input window d.
  template <typename MakeReader>
  HWY_NOINLINE HWY_FLATTEN void transform_windows(int64_t strip_x,
                                                  const MakeReader& make_reader) const {
    transform_2d<kWindowSize>(strip_x, in_channels(), make_reader, transform_input<W>,
                              windows() + first_tile_ * in_channels());
  }

  // A^T x A for each tile x of the forward pass's input, for the weight gradient.
  HWY_NOINLINE HWY_FLATTEN void transform_input_tiles(int64_t strip_x) const {
    const auto make_reader = [&](int64_t c) {
      return ActivatedReader(tile_row_.input, *tile_row_.input_activation, c);
    };
    transform_2d<kTile>(strip_x, out_channels(), make_reader, transform_output_gradient<W>,
                        input_tiles() + first_tile_ * out_channels());
  }

  // Per point: products = [tiles, in] x [in, out], and in the backward pass grad_weight_sums +=
  // [in, tiles] x [tiles, out].
  HWY_NOINLINE void multiply_points(int64_t tile_count, Prefetcher& prefetcher,
                                    float* grad_weight_sums) const {
    const int64_t stride = get_scratch_stride();
    const float* weights = tile_row_.conv->transformed.data();
    prefetcher.set_step_count(
        kWindowSize * kWindowSize *
        (count_prefetch_steps(tile_count) +
         (grad_weight_sums != nullptr ? count_prefetch_steps(in_channels()) : 0)));
    for (int64_t point = 0; point < kWindowSize * kWindowSize; ++point) {
      const float* window = windows() + point * stride;
      const int64_t matrix_offset = point * in_channels() * out_channels();
      if (kPass == Pass::gradient) {
        multiply<OutputMode::add>(
            in_channels(),
            {window, 1, in_channels(), tile_count, input_tiles() + point * stride, out_channels(),
             grad_weight_sums + matrix_offset},
            prefetcher);
      }
      multiply(tile_count,
               {window, in_channels(), 1, in_channels(), weights + matrix_offset, out_channels(),
                products() + point * stride},
               prefetcher);
    }
  }

  // The output transform A m A^T of the products m: along the rows, then down the columns.
  HWY_NOINLINE HWY_FLATTEN void write_tiles(int64_t strip_x) const {
    const int64_t channels = out_channels();
    const int64_t stride = get_scratch_stride();
    const float* const in = products() + first_tile_ * channels;
    const OutputWriter<kPass == Pass::inference> writer(tile_row_);
    HWY_ALIGN float columns[kTile * kWindowSize * kLanes];  // [column, point]
    Vector y[kTile];
    for (int64_t tile = 0, tile_count = count_tiles(strip_x); tile < tile_count; ++tile) {
      const int64_t left = strip_x + tile * kTile;
      const int64_t count = std::min<int64_t>(kTile, tile_row_.width - left);
      for (int64_t c = 0; c < channels; c += kLanes) {
        for (int64_t i = 0; i < kWindowSize; ++i) {
          transform_output<W>(in + i * kWindowSize * stride + tile * channels + c, stride, y);
          PATCHCRAFT_UNROLL
          for (int j = 0; j < kTile; ++j) store(y[j], columns + (j * kWindowSize + i) * kLanes);
        }
        ChannelSumAccumulator<kPass> sums(tile_row_, c);
        for (int64_t j = 0; j < count; ++j) {
          transform_output<W>(columns + j * kWindowSize * kLanes, kLanes, y);
          // Before write(), or the loads in add() would stall on its stores.
          sums.add(y, kTile, (left + j) * channels);
          writer.write(y, kTile, 0, (left + j) * channels, c);
        }
        sums.add_to(tile_row_.channel_sums, c, channels);
      }
    }
  }

  const TileRow& tile_row_;
  int64_t first_tile_;
};

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
