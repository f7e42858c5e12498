// Layer fusion. Consecutive layers of the form
//
//     [FilterBank]  Conv2d  [BatchNorm2d]  [Hardtanh or ReLU]  [AvgPool2d]
//
// run as one op if the device has a kernel for them (engine/ops/fused.h); in training, so do
// several such blocks in a row. Only these exact types match, because a subclass may override
// forward(). An observer sees only the last layer of a fused op; Kernels::reference turns fusion
// off.
#pragma once

#include <deque>
#include <vector>

#include "engine/ops/fused.h"
#include "layers/module.h"

namespace patchcraft {

// Runs a list of layers, which it does not own. It searches for fusable blocks on every call, so
// changes to the layers' weights, settings, dtype and device take effect.
class FusedExecutor {
 public:
  // A Sequential is replaced by its layers, so that a block can span nested containers.
  void append(const Layer& layer);

  // The result is bf16 if the last op is fused and computes in bf16.
  Tensor forward(const Context& context, Tensor input) const;

  // Returns forward(left) - forward(right). The two contexts may differ only in their observers.
  Tensor forward_difference(const Context& left_context, const Tensor& left,
                            const Context& right_context, const Tensor& right) const;

 private:
  // The blocks of one fused op, and the index of the first layer after them.
  struct Match {
    std::vector<ops::ConvBlock> blocks;
    size_t end;
  };

  Match match_blocks(const Context& context, size_t begin, const Tensor& input) const;

  std::vector<const Layer*> layers_;
  mutable std::deque<ops::InferenceCache> caches_;  // For the block that starts at each layer.
};

}  // namespace patchcraft
