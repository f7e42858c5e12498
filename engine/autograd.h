// Reverse-mode automatic differentiation. During the forward pass, each op appends its backward
// function to a tape. backward() calls these functions in reverse order, which applies the chain
// rule from the loss back to the inputs:
//
//     Tape tape;
//     tape.watch(x);
//     const Context context{.tape = &tape};
//     tape.backward(ops::sum(context, ops::mul(context, x, x)));
//     const Tensor grad_x = tape.gradient(x);  // 2 * x
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "engine/tensor.h"

namespace patchcraft {

// Tape identifies tensors by Tensor::version() and holds no reference to their storage. Only
// tensors captured by a backward function stay allocated. Tape is not thread-safe.
class Tape {
 public:
  // Maps the gradient of an op's output to the gradient of each input, in the order of `inputs`.
  // The gradient of an untracked input may be undefined. The tape calls the function at most once.
  using BackwardFunction = std::function<std::vector<Tensor>(Tensor grad_output)>;

  // Requests the gradient of `tensor`, which must not be modified until gradient() has returned it.
  void watch(const Tensor& tensor);

  // Returns whether `tensor` is watched, or was computed from a watched tensor.
  bool is_tracked(const Tensor& tensor) const {
    return tensor.defined() && tracked_versions_.contains(tensor.version());
  }

  // Appends an op, unless none of its inputs is tracked. Inputs may be undefined.
  void record(const Tensor& output, const std::vector<Tensor>& inputs, BackwardFunction backward);

  // Computes the gradients of `loss`, which has one element. Each op is removed from the tape after
  // its backward function has run, which frees the tensors that it saved.
  void backward(const Tensor& loss);

  // Returns the gradient of a watched tensor, which is zero if the loss does not depend on it.
  Tensor gradient(const Tensor& tensor) const;

 private:
  struct TensorMetadata {
    uint64_t version;
    Shape shape;
    DType dtype;
  };

  struct Node {
    TensorMetadata output;

    // Each tracked input, with its index in the `inputs` argument of record().
    std::vector<std::pair<size_t, TensorMetadata>> tracked_inputs;
    BackwardFunction backward;
  };

  void accumulate_gradient(const TensorMetadata& metadata, const Tensor& gradient);

  std::unordered_set<uint64_t> watched_versions_;
  std::unordered_set<uint64_t> tracked_versions_;
  std::vector<Node> nodes_;
  std::unordered_map<uint64_t, Tensor> gradients_;
};

// Ops call the tape through these two functions, which also accept a null context.tape.

inline bool is_tracked(const Context& context, const Tensor& tensor) {
  return context.tape != nullptr && context.tape->is_tracked(tensor);
}

inline void record_backward(const Context& context, const Tensor& output,
                            const std::vector<Tensor>& inputs, Tape::BackwardFunction backward) {
  if (context.tape != nullptr) context.tape->record(output, inputs, std::move(backward));
}

}  // namespace patchcraft
