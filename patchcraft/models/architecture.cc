#include "patchcraft/models/architecture.h"

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/mean.h"

namespace patchcraft {

Architecture::Architecture(ModelConfig config, ViewLayout layout)
    : config_(std::move(config)), layout_(std::move(layout)) {}

void Architecture::register_head(const std::string& name, int64_t feature_count) {
  global_average_ = &register_module("average", AdaptiveAvgPool2d(1));
  head_ = &register_module(name, Linear(feature_count, 1));
}

std::vector<Tensor> Architecture::make_input_batch(const std::vector<const View*>& views) const {
  const int64_t tile_size = layout_.tile_size;
  const int64_t size = views.at(0)->inputs.at(0).width();
  const int64_t tiles_per_row = size / tile_size;
  std::vector<Tensor> batch;
  for (size_t input_index = 0; input_index < layout_.inputs.size(); ++input_index) {
    Tensor& tiles = batch.emplace_back(Tensor::uninitialized(
        {std::ssize(views) * tiles_per_row * tiles_per_row, tile_size, tile_size, 3}, DType::u8));
    uint8_t* output = tiles.mutable_values<uint8_t>().data();
    for (const View* view : views) {
      const Image& input = view->inputs.at(input_index);
      if (input.width() != size || input.height() != size || size % tile_size != 0) {
        throw std::invalid_argument(
            std::format("expected square inputs of one size that is a multiple of {}, got {}x{}",
                        tile_size, input.width(), input.height()));
      }
      for (int64_t top = 0; top < size; top += tile_size) {
        for (int64_t left = 0; left < size; left += tile_size) {
          for (int64_t y = top; y < top + tile_size; ++y)
            output = std::copy_n(input.pixel(y, left), 3 * tile_size, output);
        }
      }
    }
  }
  return batch;
}

Tensor Architecture::extract_view_features(const Context& context, const View& view) const {
  return extract_features(context, normalize_inputs(make_input_batch({&view})));
}

// [batch, height, width, features] to [batch].
Tensor Architecture::apply_head(const Context& context, const Tensor& features) const {
  const Tensor mean_features = (*global_average_)(context, ops::upcast_to_f32(context, features));
  return (*head_)(context, mean_features).reshaped({features.shape()[0]});
}

Tensor Architecture::forward(const Context& context, const std::vector<Tensor>& inputs) const {
  return apply_head(context, extract_features(context, inputs));
}

double Architecture::compute_logit(const Context& context, const View& view) const {
  return compute_mean(to_vector(apply_head(context, extract_view_features(context, view))));
}

Tensor Architecture::compute_cell_logits(const Context& context, const View& view) const {
  const Tensor features = extract_view_features(context, view);
  // With several tiles, each tile is a cell. With one, each pixel of its feature map is a cell.
  if (const int64_t tiles_per_row = config_.mosaic_size / layout_.tile_size; tiles_per_row > 1)
    return apply_head(context, features).reshaped({tiles_per_row, tiles_per_row});
  const Shape& shape = features.shape();
  return apply_head(context, features.reshaped({shape[1] * shape[2], 1, 1, shape[3]}))
      .reshaped({shape[1], shape[2]});
}

std::vector<double> Architecture::compute_mean_features(const Context& context,
                                                        const View& view) const {
  const Tensor features = extract_view_features(context, view);
  const Shape& shape = features.shape();
  return to_vector(
      (*global_average_)(context, features.reshaped({1, shape[0] * shape[1], shape[2], shape[3]})));
}

void Architecture::set_head(const std::vector<double>& weights, double bias) {
  head_->load_state_dict({{"weight", Tensor::from({1, std::ssize(weights)}, weights)},
                          {"bias", Tensor::full({1}, bias)}});
}

std::vector<Tensor> normalize_inputs(std::vector<Tensor> inputs, DType dtype) {
  for (Tensor& input : inputs) input = ops::normalize_u8(input, dtype);
  return inputs;
}

}  // namespace patchcraft
