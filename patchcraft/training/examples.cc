#include "patchcraft/training/examples.h"

#include <utility>

namespace patchcraft {

View sample_benchmark_view(Image image, const Architecture& network, Random random) {
  image = remove_alpha_and_ensure_min_size(std::move(image), network.config().patch_size);
  return std::move(network.sample_views(image, {&random, 1}).at(0));
}

Batch Batch::to(Device device) const {
  Batch moved{inputs, labels.to(device)};
  for (Tensor& input : moved.inputs) input = input.to(device);
  return moved;
}

Batch collate_examples(const Architecture& network, const std::vector<Example>& examples) {
  std::vector<const View*> views;
  std::vector<float> labels;
  for (const Example& example : examples) {
    views.push_back(&example.view);
    labels.push_back(example.generated ? 1 : 0);
  }
  return {network.make_input_batch(views), Tensor::from({std::ssize(labels)}, labels)};
}

Tensor compute_loss(const Context& context, const Architecture& network, const Batch& batch,
                    DType dtype) {
  const Tensor logits = network.forward(context, normalize_inputs(batch.inputs, dtype));
  return ops::binary_cross_entropy_with_logits(context, logits, batch.labels.to(dtype));
}

}  // namespace patchcraft
