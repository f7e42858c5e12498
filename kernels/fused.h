// The optional part of a KernelTable: kernels that compute a whole block,
//
//     [filter bank] -> convolution -> [BatchNorm] -> [clamp] -> [average pool],
//
// without writing the intermediate results to memory. kernels/simd/ and kernels/cuda/ implement it.
//
// All pointers are to the memory of the kernels' device. A `void*` points to images, whose elements
// are f32 or bf16 (see FusedKernels). z is the convolution output without the bias.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/formulas.h"
#include "kernels/shapes.h"

namespace patchcraft::kernels {

struct FusedBlock {
  ImageShape input;

  const float* filters = nullptr;  // Null, or [filter_count, filter_size, filter_size].
  int64_t filter_count = 1;
  int64_t filter_size = 1;

  int64_t out_channels = 0;
  ConvGeometry geometry = {};
  const float* weight = nullptr;  // [out_channels, input.channels * filter_count, size, size]
  const float* bias = nullptr;    // Null, or [out_channels].

  const float* gamma = nullptr;  // These four are [out_channels], or null without BatchNorm.
  const float* beta = nullptr;
  const float* running_mean = nullptr;
  const float* running_variance = nullptr;
  double epsilon = 0;

  Clamp activation = {};
  bool has_pool = false;  // Average pooling with kFusedPool.

  ImageShape get_z_shape() const { return geometry.output(input, out_channels); }
};

// One block, prepared for inputs of any batch size, height and width. It may keep the block's
// pointers. run() is thread-safe.
class InferenceKernel {
 public:
  virtual ~InferenceKernel() = default;

  // output = block(input), minus block(subtrahend_input) if that is not null.
  virtual void run(const ImageShape& shape, const void* input, const void* subtrahend_input,
                   void* output) const = 0;
};

// The forward and backward pass of one training step through consecutive blocks. Each block has
// BatchNorm, and only the last may pool. Only z is stored per block; BatchNorm and the activation
// are applied wherever z is read. Call the functions in the order of their declarations.
class TrainingSequence {
 public:
  struct Statistics {
    float* running_mean;
    float* running_variance;
    int64_t* batch_count;
    double momentum;
  };

  // The convolution's bias has a zero gradient, because BatchNorm subtracts it with the mean.
  struct Gradients {
    float* weight;
    float* gamma;
    float* beta;
    void* input;  // May be null for the first block.
  };

  virtual ~TrainingSequence() = default;

  // Appends a block and updates its `statistics`. The block's pointers and `z` must stay valid
  // until its backward() call, which may overwrite `z`.
  virtual void forward(const FusedBlock& block, const Statistics& statistics, void* z) = 0;

  // output = the last block's result, or minuend - result if `minuend` is not null, which requires
  // a block without pooling.
  virtual void write_output(const void* minuend, void* output) = 0;

  // Takes the gradient of `output`. If the last block pools, `grad_output` may then be freed.
  virtual void begin_backward(const void* grad_output) = 0;

  // Computes the gradients of the last block, and removes the block. `grad_output` is the previous
  // call's gradients.input; the first call takes begin_backward()'s `grad_output`, or null if the
  // block pools.
  virtual void backward(const void* grad_output, const Gradients& gradients) = 0;
};

enum class FusedMode { inference, training, training_with_input_gradient };

class FusedKernels {
 public:
  virtual ~FusedKernels() = default;

  virtual bool supports(const FusedBlock& block, FusedMode mode) const = 0;

  // The element type of the first block's input, and of all other images: bf16 or f32.
  virtual bool reads_bf16(const FusedBlock& /*first_block*/) const { return false; }
  virtual bool writes_bf16() const { return false; }

  virtual std::unique_ptr<InferenceKernel> prepare_inference(const FusedBlock& block) const = 0;
  virtual std::unique_ptr<TrainingSequence> begin_training(const void* input) const = 0;
};

namespace simd {
const FusedKernels& get_fused_kernels();
}
namespace cuda {
const FusedKernels& get_fused_kernels();
}

}  // namespace patchcraft::kernels
