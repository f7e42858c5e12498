#pragma once

#include <concepts>
#include <string>
#include <utility>

#include "layers/fusion.h"

namespace patchcraft {

// Applies one layer to two inputs and subtracts: branch(left) - branch(right). The branch's tensors
// keep their names. If the branch is one fused op, that op includes the subtraction.
class Difference : public Module {
 public:
  // An observer sees the branch's outputs as "left_label/name" and "right_label/name".
  template <std::derived_from<Layer> Branch>
  explicit Difference(Branch branch, std::string left_label = "left",
                      std::string right_label = "right")
      : left_label_(std::move(left_label)), right_label_(std::move(right_label)) {
    executor_.append(register_module("", std::move(branch)));
  }

  // With Precision::bf16 the result may be bf16, which a Sequential accepts without conversion.
  Tensor forward(const Context& context, const Tensor& left, const Tensor& right) const {
    return executor_.forward_difference(add_label(context, left_label_), left,
                                        add_label(context, right_label_), right);
  }

 private:
  static Context add_label(const Context& context, const std::string& label) {
    if (!context.observer) return context;
    Context labeled = context;
    labeled.observer = [&context, label](const std::string& name, const Tensor& output) {
      context.observe(label + "/" + name, output);
    };
    return labeled;
  }

  std::string left_label_;
  std::string right_label_;
  FusedExecutor executor_;
};

}  // namespace patchcraft
