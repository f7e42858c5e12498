#pragma once

#include <concepts>
#include <string>
#include <utility>
#include <vector>

#include "layers/fusion.h"
#include "layers/layers.h"

namespace patchcraft {

// Applies its layers in order. Where possible they run as fused ops; see layers/fusion.h.
class Sequential : public Layer {
 public:
  // Names the layer by its index, as PyTorch does.
  template <std::derived_from<Layer> Child>
  Sequential& add(Child layer) {
    return add(std::to_string(layers_.size()), std::move(layer));
  }

  template <std::derived_from<Layer> Child>
  Sequential& add(const std::string& name, Child layer) {
    layers_.push_back(&register_module(name, std::move(layer)));
    executor_.append(*layers_.back());
    return *this;
  }

  // The direct children, in order.
  const std::vector<const Layer*>& get_layers() const { return layers_; }
  const Layer& operator[](size_t index) const { return *layers_.at(index); }

  Tensor forward(const Context& context, Tensor input) const override {
    return ops::upcast_to_f32(context, executor_.forward(context, std::move(input)));
  }

 private:
  std::vector<const Layer*> layers_;
  FusedExecutor executor_;
};

}  // namespace patchcraft
