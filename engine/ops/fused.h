// Convolution blocks as one op, on the fused kernels of the input's device (kernels/fused.h). The
// result equals that of the separate ops up to rounding. It is bf16 if the kernels compute in bf16.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/ops/ops.h"

namespace patchcraft::kernels {
class InferenceKernel;
}

namespace patchcraft::ops {

// The arguments of filter_bank, conv2d, batch_norm, clamp and avg_pool2d, applied in that order.
struct ConvBlock {
  Tensor filters = {};  // Optional.
  Tensor weight;
  Tensor bias = {};  // Optional.
  ConvGeometry geometry;
  std::optional<BatchNormState> norm = std::nullopt;
  Clamp activation = {};
  bool has_pool = false;  // Average pooling with kernels::kFusedPool.
};

// Returns how many of the leading `blocks` can run as one op on `input`: at most one in inference,
// and in training none after a pool. Throws if their shapes are inconsistent.
size_t count_fusable_blocks(const Context& context, std::span<const ConvBlock> blocks,
                            const Tensor& input);

// Caches a block's weights in the form that the fused kernel reads (for example, with BatchNorm
// folded in), until a tensor or setting changes.
struct InferenceCache {
  std::mutex mutex;
  std::vector<uint64_t> key;
  std::shared_ptr<const kernels::InferenceKernel> kernel;
};

// Returns block(input), minus block(subtrahend_input) if that is defined. Thread-safe.
Tensor fused_inference(const Context& context, const ConvBlock& block, const Tensor& input,
                       const Tensor& subtrahend_input = {}, InferenceCache* cache = nullptr);

// Applies `blocks` in training mode. If `minuend` is defined, the result is subtracted from it, and
// the last block must not pool. Saves one tensor per block for the backward pass, where the
// separate ops would save two and write three.
Tensor fused_training(const Context& context, std::span<const ConvBlock> blocks,
                      const Tensor& input, const Tensor& minuend = {});

}  // namespace patchcraft::ops
