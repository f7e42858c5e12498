#include "patchcraft/models/paper/classifier.h"

#include <utility>

#include "patchcraft/models/paper/smash.h"

namespace patchcraft {
namespace {

ViewLayout make_contrast_layout(const ModelConfig& config) {
  return {.tile_size = config.mosaic_size,
          .inputs = {{"poor", {"Poor texture", "The flattest patches, poorest first."}},
                     {"rich", {"Rich texture", "The most textured patches, richest first."}}},
          .patch_caption = {"Patches: blue poor, orange rich",
                            "The first view's patches with the least and the most texture."},
          .fingerprint_caption = {"Fingerprint",
                                  "Bright where the two mosaics' noise features differ most."}};
}

}  // namespace

Sequential make_conv_blocks(int block_count, int64_t input_channel_count,
                            int64_t output_channel_count) {
  Sequential blocks;
  for (int i = 0; i < block_count; ++i) {
    blocks
        .add(Conv2d(i == 0 ? input_channel_count : output_channel_count, output_channel_count,
                    ConvGeometry::same(3)))
        .add(BatchNorm2d(output_channel_count))
        .add(ReLU());
  }
  return blocks;
}

Sequential make_noise_extractor(const Tensor& filters, int64_t filter_tile_size,
                                double min_output) {
  // Each filter is applied to each colour channel: 30 filters give 90 channels.
  const int64_t channel_count = 3 * (filters.defined() ? filters.shape()[0] : 1);
  // The layer names are the keys of the authors' checkpoint. hpf means high-pass filter.
  Sequential extractor;
  if (filters.defined()) extractor.add("group1.hpf", FilterBank(filters, filter_tile_size));
  extractor.add("group1_b.0", Conv2d(channel_count, kPaperChannelCount, ConvGeometry::same(3)))
      .add("group1_b.1", BatchNorm2d(kPaperChannelCount))
      .add("group1_b.2", Hardtanh(min_output, 5));
  return extractor;
}

Sequential make_paper_classifier() {
  Sequential classifier;
  classifier
      .add("group2", make_conv_blocks(4))  // 256 x 256
      .add("pool2", AvgPool2d(kPaperPoolGeometry))
      .add("group3", make_conv_blocks(2))  // 128 x 128
      .add("pool3", AvgPool2d(kPaperPoolGeometry))
      .add("group4", make_conv_blocks(2))  // 64 x 64
      .add("pool4", AvgPool2d(kPaperPoolGeometry))
      .add("group5", make_conv_blocks(2));  // 32 x 32
  return classifier;
}

PaperArchitecture::PaperArchitecture(const ModelConfig& config, Difference texture_contrast)
    : Architecture(config, make_contrast_layout(config)),
      texture_contrast_(register_module("", std::move(texture_contrast))),
      classifier_(register_module("", make_paper_classifier())) {
  register_head("fc2", kPaperChannelCount);
}

std::vector<View> PaperArchitecture::sample_views(const Image& image,
                                                  std::span<const Random> random_streams) const {
  const PatchPositions positions(image, config().patch_size, config().patch_size);
  if (positions.size() == 0) return {};
  std::vector<View> views;
  for (const Random& random : random_streams)
    views.push_back(smash_and_reconstruct(image, positions, config(), random));
  return views;
}

Tensor PaperArchitecture::extract_features(const Context& context,
                                           const std::vector<Tensor>& inputs) const {
  // forward() is called directly: Difference has two inputs and so no operator(), and the
  // classifier is unnamed, so operator() would not report its output to the observer.
  Tensor fingerprint = texture_contrast_.forward(context, inputs.at(0), inputs.at(1));
  context.observe("fingerprint", fingerprint);
  return classifier_.forward(context, std::move(fingerprint));
}

}  // namespace patchcraft
