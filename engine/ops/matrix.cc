// The matrix product, and ops that only rearrange elements.
#include <format>
#include <stdexcept>
#include <utility>

#include "engine/autograd.h"
#include "engine/dispatch.h"
#include "engine/ops/argument_validator.h"

namespace patchcraft::ops {

Tensor matmul(const Context& context, const Tensor& left, const Tensor& right) {
  const ArgumentValidator validator("matmul", left.dtype());
  validator.check_rank("the left operand", left, 2);
  validator.check_rank("the right operand", right, 2);
  const kernels::MatmulShape shape{left.shape()[0], left.shape()[1], right.shape()[1]};
  validator.check_shape("the right operand", right, {shape.inner, shape.columns});

  Tensor output = dispatch_kernel(
      &KernelTable::matmul, allocate_like(left, {shape.rows, shape.columns}), shape, left, right);
  record_backward(context, output, {left, right}, [left, right](const Tensor& grad_output) {
    return std::vector{matmul({}, grad_output, transpose({}, right)),
                       matmul({}, transpose({}, left), grad_output)};
  });
  return output;
}

Tensor transpose(const Context& context, const Tensor& input) {
  ArgumentValidator("transpose", input.dtype()).check_min_rank("the input", input, 2);
  const int64_t row_axis = input.rank() - 2;
  Shape output_shape = input.shape();
  std::swap(output_shape[row_axis], output_shape[row_axis + 1]);

  Tensor output = dispatch_kernel(&KernelTable::transpose, allocate_like(input, output_shape),
                                  to_axis_shape(input.shape(), row_axis), input);
  record_backward(context, output, {input}, [](const Tensor& grad_output) {
    return std::vector{transpose({}, grad_output)};
  });
  return output;
}

Tensor concat(const Context& context, const std::vector<Tensor>& inputs, int64_t axis) {
  if (inputs.empty()) throw std::invalid_argument("concat: expected at least one input");
  const ArgumentValidator validator("concat", inputs[0].dtype());
  axis = validator.check_axis(inputs[0], axis);
  Shape output_shape = inputs[0].shape();
  output_shape[axis] = 0;
  std::vector<Shape> input_shapes(inputs.size(), output_shape);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = std::format("input {}", i);
    validator.check_rank(name, inputs[i], inputs[0].rank());
    input_shapes[i][axis] = inputs[i].shape()[axis];
    validator.check_shape(name, inputs[i], input_shapes[i]);
    output_shape[axis] += input_shapes[i][axis];
  }

  // With the axes before `axis` as rows, each input is a block of columns of the output.
  Tensor output = allocate_like(inputs[0], output_shape);
  const int64_t row_count = to_axis_shape(output_shape, axis).outer;
  std::vector<kernels::BlockCopy> blocks;
  for (int64_t first_column = 0; const Tensor& input : inputs) {
    const int64_t column_count = input.size() / row_count;
    blocks.push_back(
        {row_count, column_count, {column_count}, {output.size() / row_count, first_column}});
    dispatch_kernel(&KernelTable::copy_block, output, blocks.back(), input);
    first_column += column_count;
  }
  record_backward(context, output, inputs, [blocks, input_shapes](const Tensor& grad_output) {
    std::vector<Tensor> grad_inputs;
    for (size_t i = 0; i < blocks.size(); ++i) {
      kernels::BlockCopy block = blocks[i];
      std::swap(block.source, block.destination);
      grad_inputs.push_back(dispatch_kernel(&KernelTable::copy_block,
                                            allocate_like(grad_output, input_shapes[i]), block,
                                            grad_output));
    }
    return grad_inputs;
  });
  return output;
}

Tensor flatten(const Context& context, const Tensor& input) {
  ArgumentValidator("flatten", input.dtype()).check_min_rank("the input", input, 2);
  const Shape& shape = input.shape();
  const Tensor channels_first =
      input.rank() == 4
          ? transpose(context, input.reshaped({shape[0], shape[1] * shape[2], shape[3]}))
          : input;
  return channels_first.reshaped({shape[0], input.size() / shape[0]});
}

}  // namespace patchcraft::ops
