#include "engine/ops/fused.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <ranges>
#include <utility>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"
#include "kernels/fused.h"

namespace patchcraft::ops {
namespace {

using kernels::FusedBlock;
using kernels::FusedKernels;
using kernels::ImageShape;

ArgumentValidator make_validator() {
  return {"fused_blocks", DType::f32};
}

[[noreturn]] void throw_error(std::string_view message) {
  make_validator().throw_error(message);
}

// Returns null if the context disables fusion, or the input's device has no fused kernels.
const FusedKernels* find_kernels(const Context& context, const Tensor& input) {
  const bool needs_unfused_backward = !context.training && context.tape != nullptr;
  if (context.kernels != Kernels::tuned || needs_unfused_backward) return nullptr;
  if (input.dtype() != DType::f32 && input.dtype() != DType::bf16) return nullptr;
  const KernelTable& table = get_kernel_table(input.device());
  const bool use_bf16 = context.precision == Precision::bf16 && table.fused_bf16 != nullptr;
  return use_bf16 ? table.fused_bf16 : table.fused_f32;
}

const FusedKernels& check_fusable(const Context& context, std::span<const ConvBlock> blocks,
                                  const Tensor& input) {
  if (blocks.empty() || count_fusable_blocks(context, blocks, input) != blocks.size())
    throw_error("no fused kernel supports these blocks with this input and context");
  return *find_kernels(context, input);
}

ImageShape get_image_shape(const Tensor& images) {
  make_validator().check_rank("the input [batch, height, width, channels]", images, 4);
  const Shape& shape = images.shape();
  return {shape[0], shape[1], shape[2], shape[3]};
}

// Checks the shapes of `block`, and returns it as pointers to memory on `device`.
FusedBlock to_kernel_block(const ConvBlock& block, const ImageShape& input, Device device) {
  const auto get_data = [&](const Tensor& tensor) {
    return tensor.defined() ? tensor.data<float>(device) : nullptr;
  };
  const ArgumentValidator validator = make_validator();
  FusedBlock result{input};
  int64_t channels = input.channels;
  if (block.filters.defined()) {
    channels = validator.check_filter_bank(channels, block.filters);
    result.filters = get_data(block.filters);
    result.filter_count = block.filters.shape()[0];
    result.filter_size = block.filters.shape()[2];
  }
  result.out_channels = validator.check_conv(channels, block.weight, block.bias, block.geometry);
  result.geometry = block.geometry;
  result.weight = get_data(block.weight);
  result.bias = get_data(block.bias);
  if (const auto& norm = block.norm) {
    validator.check_batch_norm(result.out_channels, *norm);
    result.gamma = get_data(norm->gamma);
    result.beta = get_data(norm->beta);
    result.running_mean = get_data(norm->running_mean);
    result.running_variance = get_data(norm->running_variance);
    result.epsilon = norm->epsilon;
  }
  validator.check_clamp(block.activation);
  result.activation = block.activation;
  result.has_pool = block.has_pool;
  return result;
}

Shape get_output_shape(const FusedBlock& block) {
  const ImageShape z = block.get_z_shape();
  return to_shape(block.has_pool ? kernels::kFusedPool.output(z, z.channels) : z);
}

DType get_image_dtype(bool is_bf16) {
  return is_bf16 ? DType::bf16 : DType::f32;
}

const void* get_data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.data(tensor.device()) : nullptr;
}

// Checks the optional second operand of a subtraction, and converts it to `dtype`.
Tensor prepare_operand(const Context& context, const Tensor& operand, const Shape& shape,
                       Device device, DType dtype) {
  if (!operand.defined()) return {};
  if (operand.shape() != shape || operand.device() != device || operand.dtype() == DType::f64) {
    throw_error(
        std::format("expected both operands of the subtraction to be f32 {} on {}, got {} {} on {}",
                    to_string(shape), to_string(device), get_dtype_name(operand.dtype()),
                    to_string(operand.shape()), to_string(operand.device())));
  }
  return cast(context, operand, dtype);
}

// Identifies everything that FusedKernels::prepare_inference may depend on.
std::vector<uint64_t> make_cache_key(const FusedKernels& fused, const ConvBlock& block) {
  std::vector<uint64_t> key = {std::bit_cast<uintptr_t>(&fused), block.has_pool,
                               std::bit_cast<uint64_t>(block.activation.min_value),
                               std::bit_cast<uint64_t>(block.activation.max_value)};
  for (const int64_t value : {block.geometry.stride, block.geometry.padding}) key.push_back(value);
  const auto append_versions = [&](const auto&... tensors) {
    (key.push_back(tensors.defined() ? tensors.version() : 0), ...);
  };
  append_versions(block.filters, block.weight, block.bias);
  if (const auto& norm = block.norm) {
    append_versions(norm->gamma, norm->beta, norm->running_mean, norm->running_variance);
    key.push_back(std::bit_cast<uint64_t>(norm->epsilon));
  }
  return key;
}

// The backward pass of fused_training. It returns the gradients of the input, the minuend, and each
// block's weight, bias, gamma and beta.
struct TrainingBackward {
  std::vector<Tensor> operator()(Tensor grad_output) {
    const Device device = grad_output.device();
    const DType dtype = saved.back().dtype();
    std::vector<Tensor> gradients(2 + 4 * blocks.size());
    if (has_minuend) gradients[1] = grad_output;
    sequence->begin_backward(get_data_or_null(grad_output));
    if (blocks.back().has_pool) grad_output = {};  // Lowers the peak memory use.

    for (size_t i = blocks.size(); i-- > 0; saved.pop_back()) {
      const Shape& channels = blocks[i].norm->gamma.shape();
      Tensor grad_weight = Tensor::uninitialized(blocks[i].weight.shape(), DType::f32, device);
      Tensor grad_gamma = Tensor::uninitialized(channels, DType::f32, device);
      Tensor grad_beta = Tensor::uninitialized(channels, DType::f32, device);
      Tensor grad_input;
      if (i > 0 || needs_input_gradient)
        grad_input = Tensor::uninitialized(saved[i].shape(), dtype, device);
      sequence->backward(
          get_data_or_null(grad_output),
          {grad_weight.mutable_data<float>(device), grad_gamma.mutable_data<float>(device),
           grad_beta.mutable_data<float>(device),
           grad_input.defined() ? grad_input.mutable_data(device) : nullptr});
      const Tensor grad_bias = Tensor::full(channels, 0, DType::f32, device);
      std::ranges::copy(std::array{grad_weight, grad_bias, grad_gamma, grad_beta},
                        &gradients[2 + 4 * i]);
      grad_output = std::move(grad_input);
    }
    gradients[0] = std::move(grad_output);
    return gradients;
  }

  std::shared_ptr<kernels::TrainingSequence> sequence;
  std::vector<ConvBlock> blocks;
  std::vector<Tensor> saved;  // The input, then each block's convolution output (z).
  bool has_minuend;
  bool needs_input_gradient;
};

}  // namespace

size_t count_fusable_blocks(const Context& context, std::span<const ConvBlock> blocks,
                            const Tensor& input) {
  const FusedKernels* fused = find_kernels(context, input);
  if (fused == nullptr || blocks.empty()) return 0;
  using enum kernels::FusedMode;
  auto mode = !context.training            ? inference
              : is_tracked(context, input) ? training_with_input_gradient
                                           : training;
  ImageShape shape = get_image_shape(input);
  size_t count = 0;
  for (const ConvBlock& block : blocks) {
    const FusedBlock kernel_block = to_kernel_block(block, shape, input.device());
    if (!fused->supports(kernel_block, mode)) break;
    shape = kernel_block.get_z_shape();
    // With fewer than two pixels, the unfused batch_norm reports the error.
    if (context.training && (!block.norm || shape.pixel_count() < 2)) break;
    ++count;
    if (!context.training || block.has_pool) break;
    mode = training_with_input_gradient;
  }
  return count;
}

Tensor fused_inference(const Context& context, const ConvBlock& block, const Tensor& input,
                       const Tensor& subtrahend_input, InferenceCache* cache) {
  if (context.training) throw_error("fused_inference requires context.training = false");
  const FusedKernels& fused = check_fusable(context, {&block, 1}, input);
  const Device device = input.device();
  const FusedBlock kernel_block = to_kernel_block(block, get_image_shape(input), device);

  std::shared_ptr<const kernels::InferenceKernel> kernel;
  if (cache == nullptr) {
    kernel = fused.prepare_inference(kernel_block);
  } else {
    const std::lock_guard lock(cache->mutex);
    if (std::vector<uint64_t> key = make_cache_key(fused, block); key != cache->key) {
      cache->kernel = fused.prepare_inference(kernel_block);
      cache->key = std::move(key);
    }
    kernel = cache->kernel;
  }

  const DType input_dtype = get_image_dtype(fused.reads_bf16(kernel_block));
  const Tensor left = cast(context, input, input_dtype);
  const Tensor right =
      prepare_operand(context, subtrahend_input, input.shape(), device, input_dtype);
  Tensor output = Tensor::uninitialized(get_output_shape(kernel_block),
                                        get_image_dtype(fused.writes_bf16()), device);
  kernel->run(kernel_block.input, get_data_or_null(left), get_data_or_null(right),
              output.mutable_data(device));
  return output;
}

Tensor fused_training(const Context& context, std::span<const ConvBlock> blocks,
                      const Tensor& input, const Tensor& minuend) {
  if (!context.training) throw_error("fused_training requires context.training = true");
  const FusedKernels& fused = check_fusable(context, blocks, input);
  if (minuend.defined() && blocks.back().has_pool)
    throw_error("a minuend requires a last block without pooling");
  const Device device = input.device();
  const DType dtype = get_image_dtype(fused.writes_bf16());
  std::vector<FusedBlock> kernel_blocks;
  for (ImageShape shape = get_image_shape(input); const ConvBlock& block : blocks)
    shape = kernel_blocks.emplace_back(to_kernel_block(block, shape, device)).get_z_shape();
  const Shape output_shape = get_output_shape(kernel_blocks.back());

  std::vector<Tensor> saved = {
      cast(context, input, get_image_dtype(fused.reads_bf16(kernel_blocks[0])))};
  std::vector<Tensor> arguments = {saved[0],
                                   prepare_operand(context, minuend, output_shape, device, dtype)};
  std::shared_ptr sequence = fused.begin_training(get_data_or_null(saved[0]));
  for (const auto& [block, kernel_block] : std::views::zip(blocks, kernel_blocks)) {
    BatchNormState norm = *block.norm;
    saved.push_back(Tensor::uninitialized(to_shape(kernel_block.get_z_shape()), dtype, device));
    sequence->forward(kernel_block,
                      {norm.running_mean.mutable_data<float>(device),
                       norm.running_variance.mutable_data<float>(device),
                       norm.batches_tracked.mutable_data<int64_t>(device), norm.momentum},
                      saved.back().mutable_data(device));
    arguments.insert(arguments.end(), {block.weight, block.bias, norm.gamma, norm.beta});
  }
  Tensor output = Tensor::uninitialized(output_shape, dtype, device);
  sequence->write_output(get_data_or_null(arguments[1]), output.mutable_data(device));
  record_backward(context, output, arguments,
                  TrainingBackward{sequence,
                                   {blocks.begin(), blocks.end()},
                                   std::move(saved),
                                   minuend.defined(),
                                   is_tracked(context, input)});
  return output;
}

}  // namespace patchcraft::ops
