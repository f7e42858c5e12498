#include "engine/autograd.h"

#include <format>
#include <stdexcept>

#include "engine/ops/ops.h"

namespace patchcraft {

void Tape::watch(const Tensor& tensor) {
  watched_versions_.insert(tensor.version());
  tracked_versions_.insert(tensor.version());
}

void Tape::record(const Tensor& output, const std::vector<Tensor>& inputs,
                  BackwardFunction backward) {
  Node node{{output.version(), output.shape(), output.dtype()}, {}, std::move(backward)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (input.defined() && input.version() == output.version())
      throw std::logic_error(std::format("record: the output shares the storage of input {}", i));
    if (is_tracked(input))
      node.tracked_inputs.push_back({i, {input.version(), input.shape(), input.dtype()}});
  }
  if (node.tracked_inputs.empty()) return;
  nodes_.push_back(std::move(node));
  tracked_versions_.insert(output.version());
}

void Tape::backward(const Tensor& loss) {
  if (loss.size() != 1) {
    throw std::invalid_argument(
        std::format("backward: expected a loss with one element, got {}", to_string(loss.shape())));
  }
  if (!is_tracked(loss)) {
    throw std::invalid_argument(
        "backward: the loss does not depend on a watched tensor, or backward has already run");
  }
  gradients_[loss.version()] = Tensor::full(loss.shape(), 1, loss.dtype(), loss.device());
  // Every consumer of a tensor is recorded after its producer. So in reverse order, the gradient of
  // an op's output is complete when that op is reached.
  for (; !nodes_.empty(); nodes_.pop_back()) {
    const Node& node = nodes_.back();
    const auto entry = gradients_.find(node.output.version);
    if (entry == gradients_.end()) continue;  // The loss does not depend on this op.
    // Views share a version, so the gradient may have the shape of another view.
    Tensor grad_output = entry->second.reshaped(node.output.shape);
    if (!watched_versions_.contains(node.output.version)) gradients_.erase(entry);
    const std::vector<Tensor> grad_inputs = node.backward(std::move(grad_output));
    for (const auto& [index, input] : node.tracked_inputs)
      accumulate_gradient(input, index < grad_inputs.size() ? grad_inputs[index] : Tensor());
  }
  tracked_versions_ = watched_versions_;
}

// A tensor with several consumers, as in a residual connection, gets the sum of their gradients.
void Tape::accumulate_gradient(const TensorMetadata& metadata, const Tensor& gradient) {
  if (!gradient.defined())
    throw std::logic_error("backward: an op returned no gradient for a tracked input");
  if (gradient.shape() != metadata.shape || gradient.dtype() != metadata.dtype) {
    throw std::logic_error(std::format(
        "backward: expected a gradient of {} {}, got {} {}", get_dtype_name(metadata.dtype),
        to_string(metadata.shape), get_dtype_name(gradient.dtype()), to_string(gradient.shape())));
  }
  const auto [entry, is_first] = gradients_.try_emplace(metadata.version, gradient);
  if (is_first) return;
  // The sum is a new tensor, because several inputs can share one gradient tensor.
  const Tensor sum = ops::add({}, ops::upcast_to_f32({}, entry->second.reshaped(metadata.shape)),
                              ops::upcast_to_f32({}, gradient));
  entry->second = ops::cast({}, sum, metadata.dtype);
}

Tensor Tape::gradient(const Tensor& tensor) const {
  if (!watched_versions_.contains(tensor.version()))
    throw std::invalid_argument("gradient: the tensor is not watched, or was modified since");
  const auto entry = gradients_.find(tensor.version());
  return entry != gradients_.end()
             ? entry->second.reshaped(tensor.shape())
             : Tensor::full(tensor.shape(), 0, tensor.dtype(), tensor.device());
}

}  // namespace patchcraft
