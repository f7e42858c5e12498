// Sections 3.2 and 3.3 of the paper: the fingerprint and its classifier.
//
//   fingerprint = extractor(poor mosaic) - extractor(rich mosaic)
//   logit = linear(global average(classifier(fingerprint)))
//
// The state dict has the keys of the authors' checkpoint. Containers are registered with an empty
// name, which adds no prefix to those keys.
#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "layers/difference.h"
#include "layers/sequential.h"
#include "patchcraft/models/architecture.h"

namespace patchcraft {

inline constexpr int64_t kPaperChannelCount = 32;

// The pooling between groups of blocks, which halves the width and the height.
inline constexpr ConvGeometry kPaperPoolGeometry{.kernel_size = 3, .stride = 2, .padding = 1};

// Returns `block_count` blocks of 3x3 convolution, BatchNorm and ReLU.
Sequential make_conv_blocks(int block_count, int64_t input_channel_count = kPaperChannelCount,
                            int64_t output_channel_count = kPaperChannelCount);

// Returns FilterBank(filters, filter_tile_size), unless `filters` is undefined, followed by one
// learned block whose output is clamped to [min_output, 5].
Sequential make_noise_extractor(const Tensor& filters, int64_t filter_tile_size = 0,
                                double min_output = -5);

// Returns the ten blocks between the fingerprint and the global average.
Sequential make_paper_classifier();

class PaperArchitecture : public Architecture {
 public:
  template <std::derived_from<Layer> Extractor>
  PaperArchitecture(const ModelConfig& config, Extractor noise_extractor)
      : PaperArchitecture(config, Difference(std::move(noise_extractor), "poor", "rich")) {}

  std::vector<View> sample_views(const Image& image,
                                 std::span<const Random> random_streams) const override;
  Tensor extract_features(const Context& context, const std::vector<Tensor>& inputs) const override;

 private:
  PaperArchitecture(const ModelConfig& config, Difference texture_contrast);

  const Difference& texture_contrast_;  // extractor(poor) - extractor(rich)
  const Sequential& classifier_;
};

}  // namespace patchcraft
