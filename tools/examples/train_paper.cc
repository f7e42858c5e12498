// Trains PatchCraft as the paper describes, from a directory of images to a model file:
//
//   train_paper DATA_DIRECTORY MODEL.safetensors [EPOCH_COUNT]
//   patchcraft detect --model MODEL.safetensors photo.jpg
//
// DATA_DIRECTORY has subdirectories such as real/ and fake/ (docs/datasets.md). The command
// `patchcraft train --recipe paper` adds validation, a learning rate schedule, checkpoints, GPUs
// and MPI.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <format>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/text.h"
#include "data/dataset/dataset.h"
#include "data/image/decode.h"
#include "engine/optimizers/adam.h"
#include "kernels/threads.h"
#include "layers/gradients.h"
#include "patchcraft/models/model.h"
#include "patchcraft/models/paper/augmentation.h"
#include "patchcraft/models/paper/smash.h"

namespace {

using namespace patchcraft;

constexpr int64_t kBatchSize = 32;
constexpr int kDefaultEpochCount = 15;

// Decodes and augments an image, and returns its poor and its rich texture mosaic.
View load_view(const std::string& path, const ModelConfig& config, Random random) {
  Image image = augment_image(read_image(path).image, AugmentationConfig{}, random);
  image = remove_alpha_and_ensure_min_size(std::move(image), config.patch_size);
  const PatchPositions positions(image, config.patch_size, config.patch_size);
  return smash_and_reconstruct(image, positions, config, random);
}

struct Batch {
  std::vector<Tensor> mosaics;  // Poor and rich, each [batch, 256, 256, 3] with values in [0, 1].
  Tensor labels;                // [batch]: 1 for generated, 0 for real.
};

// Skips unreadable files, and returns std::nullopt if all are unreadable.
std::optional<Batch> load_batch(const Dataset& dataset, std::span<const int64_t> indices,
                                const Model& model, uint64_t seed) {
  // Each image has its own random stream, so the result does not depend on the thread count.
  std::vector<std::expected<View, std::string>> results(indices.size());
  kernels::parallel_tasks(std::ssize(indices), [&](int64_t i) {
    results[i] = catch_file_error([&] {
      return load_view(dataset.get_path(indices[i]), model.config(), Random(seed, indices[i]));
    });
  });

  std::vector<const View*> views;
  std::vector<float> labels;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (results[i]) {
      views.push_back(&*results[i]);
      labels.push_back(dataset.samples[indices[i]].generated ? 1 : 0);
    } else {
      std::cerr << std::format("skipping {}: {}\n",
                               escape_for_terminal(dataset.get_path(indices[i])),
                               results[i].error());
    }
  }
  if (views.empty()) return std::nullopt;
  return Batch{normalize_inputs(model.network->make_input_batch(views)),
               Tensor::from({std::ssize(labels)}, labels)};
}

// Runs the forward pass, the backward pass and one optimizer step. Returns the loss.
double run_training_step(const Architecture& network, const Batch& batch, Adam& optimizer) {
  const auto [loss, gradients] =
      compute_loss_and_gradients(network, Backend{}, [&](const Context& context) {
        const Tensor logits = network.forward(context, batch.mosaics);
        return ops::binary_cross_entropy_with_logits(context, logits, batch.labels);
      });
  optimizer.step(network.parameters(), gradients);
  return to_vector(loss).front();
}

Model train_model(const Dataset& dataset, int epoch_count) {
  Model model;  // The default is the paper's network: patchcraft/models/paper/classifier.h.
  Random random(/*seed=*/0);
  model.network->initialize(random);
  Adam optimizer({.learning_rate = 1e-3});

  for (int epoch = 1; epoch <= epoch_count; ++epoch) {
    const std::vector<int64_t> order = random.sample_permutation(dataset.size());
    double loss_sum = 0;
    int step_count = 0;
    for (int64_t offset = 0; offset < dataset.size(); offset += kBatchSize) {
      const auto indices =
          std::span(order).subspan(offset, std::min(kBatchSize, dataset.size() - offset));
      if (const auto batch = load_batch(dataset, indices, model, /*seed=*/epoch)) {
        loss_sum += run_training_step(*model.network, *batch, optimizer);
        ++step_count;
      }
    }
    if (step_count == 0) throw std::runtime_error("no training image is readable");
    if (!std::isfinite(loss_sum)) throw std::runtime_error("the training loss is not finite");
    std::cout << std::format("epoch {}: loss {:.4f}", epoch, loss_sum / step_count) << std::endl;
  }
  return model;
}

}  // namespace

int main(int argc, char** argv) try {
  const int epoch_count = argc == 4 ? std::stoi(argv[3]) : kDefaultEpochCount;
  if (argc < 3 || argc > 4 || epoch_count < 1)
    throw std::invalid_argument(
        "usage: train_paper DATA_DIRECTORY MODEL.safetensors [EPOCH_COUNT]");
  const std::string model_path = argv[2];
  if (std::filesystem::exists(model_path)) throw std::runtime_error(model_path + " already exists");
  check_writable(model_path);

  Dataset dataset = find_dataset(argv[1]);
  std::erase_if(dataset.samples, [](const Sample& sample) {
    return sample.split == Split::validation || sample.split == Split::test;
  });
  if (dataset.count_class(/*generated=*/false) == 0 || dataset.count_class(/*generated=*/true) == 0)
    throw std::runtime_error("training requires both real and generated images");

  write_file(model_path, serialize_model(train_model(dataset, epoch_count)));
  std::cout << "wrote " << model_path << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
