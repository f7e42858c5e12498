// Selects the Winograd kernel instantiation for a tile row.
// Compiled once per instruction set; see dispatch.cc.

namespace patchcraft::kernels::simd::HWY_NAMESPACE {

// Each dispatch function calls body(kernel).

template <Pass kPass, int kTile, typename Body>
HWY_INLINE void dispatch_winograd_2d(const TileRow& tile_row, const Body& body) {
  has_specialized_channel_count(*tile_row.conv)
      ? body(Winograd2d<kPass, kTile, kSpecializedChannelCount>(tile_row))
      : body(Winograd2d<kPass, kTile, 0>(tile_row));
}

template <int kTile, typename Body>
HWY_INLINE void dispatch_winograd_1d(const TileRow& tile_row, const Body& body) {
  if (tile_row.conv->size == 7) {
    tile_row.conv->in_channels == 3 && tile_row.conv->out_channels == kSpecializedChannelCount
        ? body(Winograd1d<kTile, 7, 3, kSpecializedChannelCount>(tile_row))
        : body(Winograd1d<kTile, 7, 0, 0>(tile_row));
  } else {
    tile_row.conv->size == 5 ? body(Winograd1d<kTile, 5, 0, 0>(tile_row))
                             : body(Winograd1d<kTile, 3, 0, 0>(tile_row));
  }
}

template <typename Body>
HWY_INLINE void dispatch_winograd_1d_forward(const TileRow& tile_row, const Body& body) {
  tile_row.conv->pass == Pass::training ? dispatch_winograd_1d<kTrainingTile>(tile_row, body)
                                        : dispatch_winograd_1d<kInference1dTile>(tile_row, body);
}

inline void convolve_tile_rows(std::span<const TileRow> tile_rows) {
  const auto forward = [&](const auto& kernel) { kernel.forward(tile_rows); };
  const TileRow& first = tile_rows.front();
  if (!first.conv->uses_winograd_2d()) return dispatch_winograd_1d_forward(first, forward);
  first.conv->pass == Pass::training
      ? dispatch_winograd_2d<Pass::training, kTrainingTile>(first, forward)
      : dispatch_winograd_2d<Pass::inference, kInference2dTile>(first, forward);
}

inline void convolve_tile_rows_backward(std::span<const GradientTileRow> tile_rows) {
  const auto backward = [&](const auto& kernel) { kernel.backward(tile_rows); };
  const TileRow& first = tile_rows.front();
  if (!first.conv->uses_winograd_2d()) return dispatch_winograd_1d<kGradientTile>(first, backward);
  first.conv->tile == kGradientTile
      ? dispatch_winograd_2d<Pass::gradient, kGradientTile>(first, backward)
      : dispatch_winograd_2d<Pass::gradient, kNarrowGradientTile>(first, backward);
}

inline void convolve_border(const TileRow& tile_row, const BorderSegment& segment) {
  dispatch_winograd_1d_forward(tile_row,
                               [&](const auto& kernel) { kernel.forward_border(segment); });
}

inline void convolve_border_backward(const GradientTileRow& tile_row, const BorderSegment& segment,
                                     float* sums) {
  dispatch_winograd_1d<kGradientTile>(
      tile_row, [&](const auto& kernel) { kernel.backward_border(tile_row, segment, sums); });
}

}  // namespace patchcraft::kernels::simd::HWY_NAMESPACE
