// Trains a small residual network with SGD to classify noisy digits, which it generates.
#include <algorithm>
#include <array>
#include <iostream>
#include <string_view>
#include <vector>

#include "engine/optimizers/sgd.h"
#include "layers/gradients.h"
#include "layers/layers.h"
#include "layers/residual.h"
#include "layers/summary.h"

namespace {

using namespace patchcraft;

constexpr int64_t kClassCount = 10;
constexpr int64_t kImageSize = 12;

// A font of 3 x 5 pixels, with the digits 0 to 9 side by side.
constexpr std::array<std::string_view, 5> kFont = {"###  #  ### ### # # ### ### ### ### ###",  //
                                                   "# # ##    #   # # # #   #     # # # # #",  //
                                                   "# #  #  ### ### ### ### ###  #  ### ###",  //
                                                   "# #  #  #     #   #   # # #  #  # #   #",  //
                                                   "### ### ### ###   # ### ###  #  ### ###"};

struct Batch {
  Tensor images;  // f32 [batch_size, kImageSize, kImageSize, 1]
  Tensor labels;  // i64 [batch_size]
};

// Each image is Gaussian noise plus one digit, enlarged to 6 x 10 pixels, at a random position.
Batch sample_batch(int64_t batch_size, Random& random) {
  std::vector<float> pixels(batch_size * kImageSize * kImageSize);
  std::ranges::generate(pixels, [&] { return static_cast<float>(0.2 * random.sample_normal()); });
  std::vector<int64_t> labels(batch_size);
  for (int64_t i = 0; i < batch_size; ++i) {
    labels[i] = random.sample_uniform_int(kClassCount);
    const int64_t top = random.sample_uniform_int(kImageSize - 10 + 1);
    const int64_t left = random.sample_uniform_int(kImageSize - 6 + 1);
    for (int64_t y = 0; y < 10; ++y) {
      for (int64_t x = 0; x < 6; ++x) {
        if (kFont[y / 2][4 * labels[i] + x / 2] == '#')
          pixels[(i * kImageSize + top + y) * kImageSize + left + x] += 1;
      }
    }
  }
  return {Tensor::from({batch_size, kImageSize, kImageSize, 1}, pixels),
          Tensor::from({batch_size}, labels)};
}

// BatchNorm subtracts the mean, so a bias in the convolution would have no effect.
Sequential make_conv_norm(int64_t in_channels, int64_t out_channels) {
  Sequential layers;
  layers.add("conv", Conv2d(in_channels, out_channels, ConvGeometry::same(3), /*has_bias=*/false))
      .add("norm", BatchNorm2d(out_channels));
  return layers;
}

Sequential make_network() {
  constexpr int64_t kChannelCount = 16;
  constexpr ConvGeometry kPoolGeometry = {.kernel_size = 2, .stride = 2, .padding = 0};
  Sequential body;
  body.add(make_conv_norm(kChannelCount, kChannelCount))
      .add(ReLU())
      .add(make_conv_norm(kChannelCount, kChannelCount));

  Sequential network;
  network.add("stem", make_conv_norm(1, kChannelCount))
      .add("relu1", ReLU())
      .add("pool1", MaxPool2d(kPoolGeometry))  // 6 x 6
      .add("block", Residual(std::move(body)))
      .add("relu2", ReLU())
      .add("pool2", MaxPool2d(kPoolGeometry))  // 3 x 3
      .add("flatten", Flatten())
      .add("dropout", Dropout(0.1))
      .add("head", Linear(kChannelCount * 3 * 3, kClassCount));
  return network;
}

int64_t count_correct_predictions(const Tensor& logits, const Tensor& labels) {
  int64_t correct_count = 0;
  for (int64_t i = 0; i < labels.size(); ++i) {
    const auto row = logits.values<float>().subspan(i * kClassCount, kClassCount);
    const int64_t prediction = std::ranges::max_element(row) - row.begin();
    if (prediction == labels.values<int64_t>()[i]) ++correct_count;
  }
  return correct_count;
}

}  // namespace

int main() {
  Random random(0);
  Sequential network = make_network();
  network.initialize(random);
  std::cout << network;

  Sgd optimizer({.learning_rate = 0.03, .momentum = 0.9});
  for (int step = 1; step <= 150; ++step) {
    const Batch batch = sample_batch(32, random);
    const auto [loss, gradients] =
        compute_loss_and_gradients(network, Backend{}, [&](const Context& context) {
          return ops::cross_entropy(context, network(context, batch.images), batch.labels);
        });
    optimizer.step(network.parameters(), gradients);
    if (step % 30 == 0) std::cout << "step " << step << ": loss " << to_vector(loss)[0] << "\n";
  }

  const Batch test = sample_batch(200, random);
  const int64_t correct_count = count_correct_predictions(network({}, test.images), test.labels);
  std::cout << correct_count << " of 200 test images are classified correctly\n";
  return correct_count >= 190 ? 0 : 1;
}
