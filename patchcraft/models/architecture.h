// The interface of a detector network:
//
//   image -> sample_views -> extract_features -> global average -> linear head -> logit
//
// A subclass implements sample_views() and extract_features(), and its constructor calls
// register_head(). Scoring, attributing a logit to patches, and retraining the linear head then
// work without further code. view.h defines views, mosaics and tiles.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "layers/layers.h"
#include "patchcraft/models/config.h"
#include "patchcraft/models/view.h"

namespace patchcraft {

class Architecture : public Module {
 public:
  // Returns one view per random stream, or no views if `image` has no opaque region as large as a
  // patch.
  virtual std::vector<View> sample_views(const Image& image,
                                         std::span<const Random> random_streams) const = 0;

  // Maps the inputs, each [batch, tile_size, tile_size, 3] with values in [0, 1], to a feature map
  // [batch, height, width, features].
  virtual Tensor extract_features(const Context& context,
                                  const std::vector<Tensor>& inputs) const = 0;

  const ModelConfig& config() const { return config_; }
  const ViewLayout& get_view_layout() const { return layout_; }
  int64_t get_feature_count() const { return head_->weight->size(); }

  // Returns one u8 tensor [batch, tile_size, tile_size, 3] per input, with the tiles of each view
  // in row-major order. Pass the result through normalize_inputs() to forward().
  std::vector<Tensor> make_input_batch(const std::vector<const View*>& views) const;

  // Returns one logit per tile, [batch], where batch = views * tiles per view. Positive means
  // generated.
  Tensor forward(const Context& context, const std::vector<Tensor>& inputs) const;

  // Returns the mean logit of the view's tiles.
  double compute_logit(const Context& context, const View& view) const;

  // Returns logits [rows, columns], one for each cell of a uniform grid over the view's mosaics (a
  // cell is a tile, or with only one tile a pixel of the last feature map). Their mean is the
  // view's logit, because the global average and the linear head commute.
  Tensor compute_cell_logits(const Context& context, const View& view) const;

  // Returns the input of the linear head, averaged over the view's tiles.
  std::vector<double> compute_mean_features(const Context& context, const View& view) const;

  // Replaces the head's parameters. `weights` has one value per feature.
  void set_head(const std::vector<double>& weights, double bias);

 protected:
  Architecture(ModelConfig config, ViewLayout layout);

  // The subclass's constructor must call this after it has registered its other modules. The head's
  // keys in a weight file are NAME.weight and NAME.bias.
  void register_head(const std::string& name, int64_t feature_count);

 private:
  Tensor extract_view_features(const Context& context, const View& view) const;
  Tensor apply_head(const Context& context, const Tensor& features) const;

  ModelConfig config_;
  ViewLayout layout_;
  const AdaptiveAvgPool2d* global_average_ = nullptr;
  Linear* head_ = nullptr;
};

// Converts u8 tensors to `dtype` values in [0, 1], on the same device.
std::vector<Tensor> normalize_inputs(std::vector<Tensor> inputs, DType dtype = DType::f32);

}  // namespace patchcraft
