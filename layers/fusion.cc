#include "layers/fusion.h"

#include <optional>
#include <typeinfo>
#include <utility>

#include "layers/layers.h"
#include "layers/sequential.h"

namespace patchcraft {
namespace {

// Returns null unless the dynamic type of `layer` is exactly T.
template <typename T>
const T* cast_exact(const Layer& layer) {
  return typeid(layer) == typeid(T) ? static_cast<const T*>(&layer) : nullptr;
}

// Matches the longest block that starts at layers[index], and advances `index` past it.
std::optional<ops::ConvBlock> match_block(std::span<const Layer* const> layers, size_t& index) {
  const auto consume = [&]<typename T>(const T*& layer) {
    layer = index < layers.size() ? cast_exact<T>(*layers[index]) : nullptr;
    if (layer != nullptr) ++index;
    return layer != nullptr;
  };
  ops::ConvBlock block;
  if (const FilterBank* bank; consume(bank)) {
    if (bank->tile_size != 0) return std::nullopt;  // Tiled filters are not a convolution.
    block.filters = *bank->filters;
  }
  const Conv2d* conv;
  if (!consume(conv)) return std::nullopt;
  block.weight = *conv->weight;
  if (conv->bias != nullptr) block.bias = *conv->bias;
  block.geometry = conv->geometry;

  if (const BatchNorm2d* norm; consume(norm)) block.norm = norm->get_state();
  if (const ReLU* relu; consume(relu)) {
    block.activation = relu->limits;
  } else if (const Hardtanh* hardtanh; consume(hardtanh)) {
    block.activation = hardtanh->limits;
  }
  if (const AvgPool2d* pool; consume(pool)) {
    block.has_pool = pool->geometry == kernels::kFusedPool;
    if (!block.has_pool) --index;
  }
  return block;
}

}  // namespace

void FusedExecutor::append(const Layer& layer) {
  if (const auto* sequential = cast_exact<Sequential>(layer)) {
    for (const Layer* child : sequential->get_layers()) append(*child);
    return;
  }
  layers_.push_back(&layer);
  caches_.emplace_back();
}

FusedExecutor::Match FusedExecutor::match_blocks(const Context& context, size_t begin,
                                                 const Tensor& input) const {
  std::vector<ops::ConvBlock> blocks;
  std::vector<size_t> ends = {begin};  // ends[n] is the index after the first n blocks.
  for (size_t index = begin; auto block = match_block(layers_, index);) {
    blocks.push_back(std::move(*block));
    ends.push_back(index);
    if (!context.training) break;
  }
  blocks.resize(ops::count_fusable_blocks(context, blocks, input));
  const size_t end = ends[blocks.size()];
  return {std::move(blocks), end};
}

Tensor FusedExecutor::forward(const Context& context, Tensor input) const {
  Tensor value = std::move(input);
  for (size_t index = 0; index < layers_.size();) {
    const auto [blocks, end] = match_blocks(context, index, value);
    if (blocks.empty()) {
      value = (*layers_[index++])(context, ops::upcast_to_f32(context, value));
      continue;
    }
    value = context.training ? ops::fused_training(context, blocks, value)
                             : ops::fused_inference(context, blocks[0], value, {}, &caches_[index]);
    context.observe(layers_[end - 1]->get_name(), value);
    index = end;
  }
  return value;
}

Tensor FusedExecutor::forward_difference(const Context& left_context, const Tensor& left,
                                         const Context& right_context, const Tensor& right) const {
  const Context& context = right_context;
  const auto [blocks, end] = match_blocks(context, 0, right);
  const bool is_one_op = !blocks.empty() && end == layers_.size();
  if (is_one_op && !context.training)
    return ops::fused_inference(context, blocks[0], left, right, &caches_[0]);
  const Tensor minuend = forward(left_context, left);
  if (is_one_op && !blocks.back().has_pool)
    return ops::fused_training(context, blocks, right, minuend);
  const Tensor subtrahend = forward(context, right);
  return ops::subtract(context, ops::upcast_to_f32(context, minuend),
                       ops::upcast_to_f32(context, subtrahend));
}

}  // namespace patchcraft
