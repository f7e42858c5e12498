// Section 4.3 of the paper: the ablations, which each remove one part of the method. The full
// method uses texture contrast: it subtracts the features of a rich texture mosaic from those of a
// poor texture mosaic.
//
//   no-smash     The input is one crop of the image. There is no subtraction.
//   no-boundary  The high-pass filters are applied to each patch separately, with zero padding, so
//                they do not respond to the boundaries between the patches of a mosaic.
//   no-contrast  The input is one mosaic of unsorted patches. There is no subtraction.
//   no-hpf       There are no high-pass filters: the first convolution takes the RGB channels.
#pragma once

#include <concepts>
#include <memory>
#include <utility>

#include "patchcraft/models/paper/classifier.h"

namespace patchcraft {

// Returns the paper's network, or the variant that config.ablation names.
std::unique_ptr<Architecture> make_paper_architecture(const ModelConfig& config);

// The method without texture contrast: fingerprint = noise_extractor(mosaic of unsorted patches).
class SingleMosaicArchitecture : public Architecture {
 public:
  // `feature_count` is the number of output channels of `classifier`.
  template <std::derived_from<Layer> Extractor, std::derived_from<Layer> Classifier>
  SingleMosaicArchitecture(const ModelConfig& config, ViewLayout layout, Extractor noise_extractor,
                           Classifier classifier, int64_t feature_count)
      : Architecture(config, std::move(layout)), backbone_(register_module("", Sequential())) {
    backbone_.add("", std::move(noise_extractor)).add("", std::move(classifier));
    register_head("fc2", feature_count);
  }

  std::vector<View> sample_views(const Image& image,
                                 std::span<const Random> random_streams) const override;
  Tensor extract_features(const Context& context, const std::vector<Tensor>& inputs) const override;

 private:
  Sequential& backbone_;  // The noise extractor and the classifier.
};

}  // namespace patchcraft
