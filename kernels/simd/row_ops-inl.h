// The pooling and pointwise kernels of dispatch.h.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

inline void pool_row(const std::array<const float*, 3>& rows, int64_t width, int64_t channels,
                     float* output) {
  const float* above = rows[0];
  const float* middle = rows[1];
  const float* below = rows[2];
  for (int64_t x = 0; x < width; x += 2) {
    const int64_t end = std::min(x + 2, width) * channels;
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vector sum = splat(0);
      for (int64_t offset = std::max<int64_t>(x - 1, 0) * channels + c; offset < end;
           offset += channels) {
        sum = hn::Add(sum, hn::Add(hn::Add(load(above + offset), load(middle + offset)),
                                   load(below + offset)));
      }
      store(hn::Mul(sum, splat(1.0F / 9)), output + x / 2 * channels + c);
    }
  }
}

inline void unpool_row(const float* pooled, const float* next_pooled, int64_t width,
                       int64_t channels, float* output) {
  const int64_t pooled_width = (width + 1) / 2;
  const auto load_pooled = [&](int64_t x, int64_t c) {
    if (x == pooled_width) return splat(0);
    const Vector first = load(pooled + x * channels + c);
    return hn::Mul(
        next_pooled != nullptr ? hn::Add(first, load(next_pooled + x * channels + c)) : first,
        splat(1.0F / 9));
  };
  // An even column is in one pooling window, an odd column in two.
  for (int64_t x = 0; x < width; x += 2) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Vector current = load_pooled(x / 2, c);
      store(current, output + x * channels + c);
      if (x + 1 < width)
        store(hn::Add(current, load_pooled(x / 2 + 1, c)), output + (x + 1) * channels + c);
    }
  }
}

// Calls body(first offset, end offset, channel) for small groups of pixels, so that iterating over
// channel vectors still reads memory almost sequentially.
template <typename Body>
HWY_INLINE void for_each_pixel_group(int64_t width, int64_t channels, const Body& body) {
  constexpr int64_t kGroupWidth = 8;
  for (int64_t x = 0; x < width; x += kGroupWidth) {
    for (int64_t c = 0; c < channels; c += kLanes)
      body(x * channels + c, std::min(x + kGroupWidth, width) * channels, c);
  }
}

// Loads a vector and prefetches one page ahead. The address is computed as an integer because it
// may be past the end of the array, which is undefined behavior for a pointer.
HWY_INLINE Vector load_and_prefetch(const float* source) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(source) + 4096));
  return load(source);
}

inline void activate_row(const Activation& activation, int64_t width, const float* z,
                         const float* minuend, float* output) {
  const int64_t channels = std::ssize(activation.scale);
  for_each_pixel_group(width, channels, [&](int64_t first, int64_t end, int64_t c) {
    const VectorActivation activate(activation, c);
    for (int64_t offset = first; offset < end; offset += channels) {
      const Vector value = activate(load_and_prefetch(z + offset));
      store(minuend != nullptr ? hn::Sub(load_and_prefetch(minuend + offset), value) : value,
            output + offset);
    }
  });
}

inline void replace_row_by_gradient(const OutputGradient& gradient, int64_t width,
                                    const float* grad_output, float* z) {
  const int64_t channels = std::ssize(gradient.constant);
  for_each_pixel_group(width, channels, [&](int64_t first, int64_t end, int64_t c) {
    const VectorGradient compute_gradient(gradient, c);
    for (int64_t offset = first; offset < end; offset += channels)
      store(compute_gradient(load_and_prefetch(z + offset), load(grad_output + offset)),
            z + offset);
  });
}

inline void accumulate_row_sums(const Activation& activation, int64_t width, const float* z,
                                const float* grad_output, ChannelSums& sums) {
  const int64_t channels = std::ssize(activation.scale);
  std::vector<float> row_sums(2 * channels);
  for_each_pixel_group(width, channels, [&](int64_t first, int64_t end, int64_t c) {
    const VectorActivation activate(activation, c);
    Vector sum = splat(0);
    Vector sum_times_input = splat(0);
    for (int64_t offset = first; offset < end; offset += channels) {
      const Vector value = load_and_prefetch(z + offset);
      const Vector term = grad_output != nullptr
                              ? hn::Mul(activate.zero_where_saturated(value, splat(1)),
                                        load_and_prefetch(grad_output + offset))
                              : value;
      sum = hn::Add(sum, term);
      sum_times_input = hn::MulAdd(term, value, sum_times_input);
    }
    store(hn::Add(sum, load(&row_sums[c])), &row_sums[c]);
    store(hn::Add(sum_times_input, load(&row_sums[channels + c])), &row_sums[channels + c]);
  });
  flush_sums(row_sums, sums);
}

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
