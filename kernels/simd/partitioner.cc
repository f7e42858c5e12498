#include "kernels/simd/partitioner.h"

namespace patchcraft::kernels::simd {
namespace {

int64_t round_up_to_channel_block(int64_t size) {
  return divide_rounding_up(size, kChannelBlock) * kChannelBlock;
}

}  // namespace

TileRowPartitioner::TileRowPartitioner(const PackedConv& conv, const ImageShape& input,
                                       int64_t extra_row_count)
    : conv_(conv), input_(input), output_(ConvGeometry{}.output(input, conv.out_channels)) {
  const int64_t scratch_size = round_up_to_channel_block(get_scratch_size(conv, input.width));
  const int64_t zero_count =
      round_up_to_channel_block(input.width * std::max(conv.in_channels, conv.out_channels));
  thread_local AlignedFloats workspace;
  scratch_ =
      workspace.reserve(scratch_size + zero_count + (1 + extra_row_count) * output_.row_size());
  std::fill_n(scratch_, scratch_size + zero_count, 0.0F);
  zeros_ = scratch_ + scratch_size;
  discard_row_ = scratch_ + scratch_size + zero_count;
}

InputRows TileRowPartitioner::make_input_rows(const float* batch, int64_t channels, int64_t image,
                                              int64_t top) const {
  const ImageShape shape = ConvGeometry{}.output(input_, channels);
  InputRows rows;
  for (int64_t i = 0; i < std::ssize(rows.pointers); ++i) {
    const int64_t y = top - conv_.size / 2 + i;
    rows.is_inside[i] = shape.contains(y, 0);
    rows.pointers[i] = rows.is_inside[i] ? batch + shape.offset(image, y) : zeros_;
  }
  return rows;
}

OutputRows TileRowPartitioner::make_output_rows(float* batch, int64_t image, int64_t top) const {
  OutputRows rows;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    rows[i] = top + i < output_.height ? batch + output_.offset(image, top + i) : discard_row_;
  }
  return rows;
}

TileRow TileRowPartitioner::make_tile_row(const float* input, int64_t image, int64_t top,
                                          const OutputRows& output) const {
  return {&conv_, input_.width, make_input_rows(input, input_.channels, image, top), output,
          scratch_};
}

void TileRowPartitioner::overwrite_border(const TileRow& tile_row, int64_t top) const {
  for_each_border_segment(
      top, [&](const BorderSegment& segment) { get_kernels().convolve_border(tile_row, segment); });
}

}  // namespace patchcraft::kernels::simd
