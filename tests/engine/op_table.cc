#include "tests/engine/op_table.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "engine/autograd.h"
#include "engine/ops/fused.h"

namespace patchcraft::tests {
namespace {

struct OpTableRow {
  const char* name;
  std::function<OpInstance(Random&)> sample_instance;
};

Shape sample_image_shape(Random& random, int64_t channels) {
  return {1 + random.sample_uniform_int(2), 3 + random.sample_uniform_int(4),
          3 + random.sample_uniform_int(4), channels};
}

ops::BatchNormState make_batch_norm_state(const Tensor& gamma, const Tensor& beta) {
  return {gamma, beta, make_constant(gamma.shape(), gamma),
          Tensor::full(gamma.shape(), 1.5, gamma.dtype(), gamma.device()),
          Tensor::full({}, 0, DType::i64, gamma.device())};
}

OpInstance sample_batch_norm(Random& random, bool training) {
  return {{sample_image_shape(random, 3), {3}, {3}},
          [training](Context context, const Tensors& inputs) {
            context.training = training;
            return ops::batch_norm(context, inputs[0], make_batch_norm_state(inputs[1], inputs[2]));
          }};
}

// Consecutive blocks: one fused op with Kernels::tuned, and otherwise the separate ops.
struct BlockSequence {
  Shape image_shape;
  int64_t filter_size = 0;
  bool image_is_input = false;  // Otherwise it is a constant, with no gradient.
  bool has_pool = false;
  bool is_subtracted = false;
  Clamp activation;

  // The inputs are the minuend, the image, and each block's weight, bias, gamma and beta.
  Tensor operator()(Context context, const Tensors& inputs) const {
    context.training = true;
    std::vector<ops::ConvBlock> blocks;
    for (size_t i = 2; i < inputs.size(); i += 4) {
      blocks.push_back({.weight = inputs[i],
                        .bias = inputs[i + 1],
                        .geometry = ConvGeometry::same(inputs[i].shape()[2]),
                        .norm = make_batch_norm_state(inputs[i + 2], inputs[i + 3]),
                        .activation = activation});
    }
    if (filter_size > 0)
      blocks.front().filters = make_constant({2, 1, filter_size, filter_size}, inputs[0]);
    blocks.back().has_pool = has_pool;
    Tensor x = image_is_input ? inputs[1] : make_constant(image_shape, inputs[0], 1);
    if (context.kernels == Kernels::tuned)
      return ops::fused_training(context, blocks, x, is_subtracted ? inputs[0] : Tensor());
    for (const ops::ConvBlock& block : blocks) {
      if (block.filters.defined()) x = ops::filter_bank(context, x, block.filters);
      x = ops::conv2d(context, x, block.weight, block.bias, block.geometry);
      x = ops::clamp(context, ops::batch_norm(context, x, *block.norm), block.activation);
    }
    if (has_pool) return ops::avg_pool2d(context, x, kernels::kFusedPool);
    return is_subtracted ? ops::subtract(context, inputs[0], x) : x;
  }
};

// The sizes straddle the tile sizes (4 and 6) and strip widths (32 and 96), to test partial ones.
OpInstance sample_block_sequence(Random& random, bool from_pixels) {
  BlockSequence sequence{
      .image_shape = {2, pick_random<int64_t>(random, {1, 2, 4, 5, 9}),
                      pick_random<int64_t>(random, {1, 2, 3, 8, 33, 35, 65, 97}),
                      from_pixels ? pick_random<int64_t>(random, {1, 3, 3, 5, 16})
                                  : pick_random<int64_t>(random, {16, 32, 32, 48})},
      .filter_size = from_pixels ? pick_random<int64_t>(random, {0, 1, 3, 5, 5}) : 0,
      .image_is_input = !from_pixels,
      .has_pool = random.sample_uniform_int(3) == 0,
      .activation = pick_random<Clamp>(random, {Clamp::relu(), {-1, 0.5}})};
  if (sequence.image_shape[1] * sequence.image_shape[2] < 8)
    sequence.image_shape[0] = 6;  // BatchNorm needs a few values.
  sequence.is_subtracted = !sequence.has_pool && random.sample_uniform_int(2) == 0;
  std::vector<Shape> shapes = {{}, sequence.image_shape};
  int64_t channels = sequence.image_shape[3] * (sequence.filter_size > 0 ? 2 : 1);
  int64_t size =
      from_pixels && sequence.filter_size == 0 ? pick_random<int64_t>(random, {3, 5, 7}) : 3;
  for (int64_t blocks = 1 + random.sample_uniform_int(2); blocks > 0; --blocks, size = 3) {
    const auto out_channels = pick_random<int64_t>(random, {16, 32, 32, 48});
    shapes.insert(shapes.end(), {{out_channels, std::exchange(channels, out_channels), size, size},
                                 {out_channels},
                                 {out_channels},
                                 {out_channels}});
  }
  shapes[0] = {sequence.image_shape[0], sequence.image_shape[1], sequence.image_shape[2], channels};
  return {shapes, sequence};
}

// Binds an op whose arguments are the context, one tensor and `settings`.
template <typename... Settings>
OpInstance bind_unary(Tensor (*op)(const Context&, const Tensor&, Settings...), const Shape& shape,
                      std::type_identity_t<Settings>... settings) {
  return {{shape}, [=](const Context& context, const Tensors& inputs) {
            return op(context, inputs[0], settings...);
          }};
}

OpInstance bind_binary(Tensor (*op)(const Context&, const Tensor&, const Tensor&),
                       const Shape& left_shape, const Shape& right_shape) {
  return {{left_shape, right_shape}, [=](const Context& context, const Tensors& inputs) {
            return op(context, inputs[0], inputs[1]);
          }};
}

// The two overloads of sum and mean.
using FullReduction = Tensor (*)(const Context&, const Tensor&);
using AxisReduction = Tensor (*)(const Context&, const Tensor&, int64_t);

OpInstance sample_conv2d(Random& random, bool has_bias) {
  const ConvGeometry geometry =
      random.sample_uniform_int(2) == 0
          ? ConvGeometry::same(3)
          : ConvGeometry{1 + random.sample_uniform_int(3), 1 + random.sample_uniform_int(2),
                         random.sample_uniform_int(3)};
  const auto out_channels = pick_random<int64_t>(random, {2, 16});
  std::vector<Shape> shapes = {sample_image_shape(random, 3),
                               {out_channels, 3, geometry.kernel_size, geometry.kernel_size}};
  if (has_bias) shapes.push_back({out_channels});
  return {shapes, [=](const Context& context, const Tensors& inputs) {
            return ops::conv2d(context, inputs[0], inputs[1], has_bias ? inputs[2] : Tensor(),
                               geometry);
          }};
}

OpInstance sample_linear(Random& random, bool has_bias) {
  std::vector<Shape> shapes = {{1 + random.sample_uniform_int(4), 5}, {3, 5}};
  if (has_bias) shapes.push_back({3});
  return {shapes, [=](const Context& context, const Tensors& inputs) {
            return ops::linear(context, inputs[0], inputs[1], has_bias ? inputs[2] : Tensor());
          }};
}

OpInstance sample_filter_bank(Random& random) {
  return {
      {sample_image_shape(random, 2)},
      [tile_size = random.sample_uniform_int(4)](const Context& context, const Tensors& inputs) {
        return ops::filter_bank(context, inputs[0], make_constant({3, 1, 3, 3}, inputs[0]),
                                tile_size);
      }};
}

OpInstance sample_pool(Random& random, decltype(ops::max_pool2d)* op) {
  const ConvGeometry geometry{2 + random.sample_uniform_int(2), 1 + random.sample_uniform_int(2),
                              random.sample_uniform_int(2)};
  return bind_unary(op, sample_image_shape(random, 2), geometry);
}

// Some lengths exceed the part sizes of the kernels, 1024 on the GPU and 4096 on the CPU.
OpInstance sample_axis_reduction(Random& random, AxisReduction op) {
  const int64_t axis = random.sample_uniform_int(3);
  Shape shape = {2, 1, 2};
  shape[axis] = pick_random<int64_t>(random, {1, 3, 7, 7, 4100});
  return bind_unary(op, shape, axis - 3 * random.sample_uniform_int(2));
}

OpInstance sample_matmul(Random& random) {
  const auto rows = pick_random<int64_t>(random, {1, 3, 70});
  const int64_t inner = 1 + random.sample_uniform_int(5);
  return bind_binary(ops::matmul, {rows, inner}, {inner, 1 + random.sample_uniform_int(5)});
}

OpInstance sample_concat(Random& random) {
  const int64_t axis = random.sample_uniform_int(3);
  std::vector<Shape> shapes(1 + random.sample_uniform_int(3), {2, 3, 4});
  for (Shape& shape : shapes) shape[axis] = 1 + random.sample_uniform_int(3);
  return {shapes, [axis](const Context& context, const Tensors& inputs) {
            return ops::concat(context, inputs, axis);
          }};
}

// Device parity of this row requires the same mask on all devices.
OpInstance sample_dropout(Random& random) {
  return {{sample_image_shape(random, 2)},
          [seed = random.generate_u64()](Context context, const Tensors& inputs) {
            context.training = true;
            return ops::dropout(context, inputs[0], 0.3, seed);
          }};
}

OpInstance sample_binary_cross_entropy(Random& /*random*/) {
  return {{{3}}, [](const Context& context, const Tensors& inputs) {
            const Tensor targets = Tensor::from<double>({3}, {0, 1, 0.25}).to(inputs[0].dtype());
            return ops::binary_cross_entropy_with_logits(context, inputs[0],
                                                         targets.to(inputs[0].device()));
          }};
}

OpInstance sample_cross_entropy(Random& random) {
  const int64_t class_count = 2 + random.sample_uniform_int(9);
  std::vector<int64_t> labels(1 + random.sample_uniform_int(20));
  for (int64_t& label : labels) label = random.sample_uniform_int(class_count);
  return {
      {{std::ssize(labels), class_count}}, [labels](const Context& context, const Tensors& inputs) {
        return ops::cross_entropy(context, inputs[0], Tensor::from({std::ssize(labels)}, labels));
      }};
}

// Each input has several consumers, some of them through a view.
OpInstance sample_shared_inputs(Random& /*random*/) {
  return {{{2, 3}, {6}}, [](const Context& context, const Tensors& inputs) {
            const Tensor twice = ops::add(context, inputs[0], inputs[0]).reshaped({6});
            const Tensor difference = ops::subtract(context, twice, inputs[1]);
            return ops::concat(
                context, {ops::mul(context, difference, inputs[1]), twice, inputs[0].reshaped({6})},
                0);
          }};
}

const std::vector<OpTableRow>& get_op_table() {
  static const std::vector<OpTableRow> kRows = {
      {"sigmoid", [](Random&) { return bind_unary(ops::sigmoid, {2, 3}); }},
      {"negate", [](Random&) { return bind_unary(ops::negate, {2, 3}); }},
      {"clamp",
       [](Random& random) {
         return bind_unary(ops::clamp, sample_image_shape(random, 2), {-0.5, 1});
       }},
      {"add", [](Random&) { return bind_binary(ops::add, {2, 3}, {2, 3}); }},
      {"subtract", [](Random&) { return bind_binary(ops::subtract, {2, 3}, {2, 3}); }},
      {"mul", [](Random&) { return bind_binary(ops::mul, {2, 3}, {2, 3}); }},
      {"dropout", sample_dropout},
      {"matmul", sample_matmul},
      {"transpose",
       [](Random& random) { return bind_unary(ops::transpose, sample_image_shape(random, 2)); }},
      {"flatten",
       [](Random& random) { return bind_unary(ops::flatten, sample_image_shape(random, 2)); }},
      {"concat", sample_concat},
      {"shared inputs", sample_shared_inputs},
      {"sum", [](Random&) { return bind_unary(FullReduction{ops::sum}, {4, 3}); }},
      {"mean", [](Random&) { return bind_unary(FullReduction{ops::mean}, {4, 3}); }},
      {"sum along an axis", [](Random& random) { return sample_axis_reduction(random, ops::sum); }},
      {"mean along an axis",
       [](Random& random) { return sample_axis_reduction(random, ops::mean); }},
      {"binary_cross_entropy_with_logits", sample_binary_cross_entropy},
      {"cross_entropy", sample_cross_entropy},
      {"conv2d", [](Random& random) { return sample_conv2d(random, true); }},
      {"conv2d without bias", [](Random& random) { return sample_conv2d(random, false); }},
      {"filter_bank", sample_filter_bank},
      {"linear", [](Random& random) { return sample_linear(random, true); }},
      {"linear without bias", [](Random& random) { return sample_linear(random, false); }},
      {"avg_pool2d", [](Random& random) { return sample_pool(random, ops::avg_pool2d); }},
      {"max_pool2d", [](Random& random) { return sample_pool(random, ops::max_pool2d); }},
      {"adaptive_avg_pool2d",
       [](Random& random) {
         const Shape shape = sample_image_shape(random, 2);
         return bind_unary(ops::adaptive_avg_pool2d, shape, 1 + random.sample_uniform_int(4));
       }},
      {"batch_norm in training", [](Random& random) { return sample_batch_norm(random, true); }},
      {"batch_norm in inference", [](Random& random) { return sample_batch_norm(random, false); }},
      {"a run from pixels", [](Random& random) { return sample_block_sequence(random, true); }},
      {"a run from features", [](Random& random) { return sample_block_sequence(random, false); }},
  };
  return kRows;
}

}  // namespace

Tensor make_constant(const Shape& shape, const Tensor& prototype, uint64_t seed) {
  Random random(seed, 9);
  return make_random_tensor(shape, random).to(prototype.dtype()).to(prototype.device());
}

Tensor reduce_to_loss(const Context& context, const Tensor& output) {
  return ops::linear(context, output.reshaped({output.size()}),
                     make_constant({1, output.size()}, output),
                     Tensor::full({1}, 0, output.dtype(), output.device()));
}

Tensors run_forward_and_backward(const OpInstance& op, const Backend& backend, Tensors inputs) {
  Tape tape;
  for (Tensor& input : inputs) tape.watch(input = input.to(backend.device));
  Context context = Context::from_backend(backend);
  context.tape = &tape;
  Tensors results = {ops::upcast_to_f32(context, op.apply(context, inputs))};
  tape.backward(reduce_to_loss(context, results[0]));
  for (const Tensor& input : inputs) results.push_back(tape.gradient(input));
  for (Tensor& result : results) result = result.to(Device::cpu);
  return results;
}

void for_each_op_instance(int count,
                          const std::function<void(const OpInstance&, const Tensors& inputs_f32,
                                                   const Tensors& inputs_f64)>& body) {
  for (const OpTableRow& row : get_op_table()) {
    for (int seed = 0; seed < count; ++seed) {
      Random random(seed);
      const OpInstance op = row.sample_instance(random);
      Tensors inputs_f32;
      Tensors inputs_f64;
      std::string shapes;
      for (const Shape& shape : op.shapes) {
        inputs_f32.push_back(make_random_tensor(shape, random));
        inputs_f64.push_back(inputs_f32.back().to(DType::f64));
        shapes += to_string(shape);
      }
      INFO(std::string(row.name), ", seed ", seed, ", shapes ", shapes);
      body(op, inputs_f32, inputs_f64);
    }
  }
}

double get_max_magnitude(const Tensor& tensor) {
  double max_magnitude = 0;
  for (const double value : to_vector(tensor))
    max_magnitude = std::max(max_magnitude, std::abs(value));
  return max_magnitude;
}

void check_close(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    INFO("result ", i);
    // The gradient of a bias before BatchNorm is zero, and has no relative error.
    const bool is_zero = get_max_magnitude(expected[i]) < 1e-9;
    CHECK((is_zero ? get_max_magnitude(actual[i])
                   : compute_relative_error(actual[i], expected[i])) < 1e-4);
  }
}

}  // namespace patchcraft::tests
