#include "patchcraft/models/verify.h"

#include <format>
#include <stdexcept>

namespace patchcraft {

VerificationReport verify_network(Architecture& network, const WeightFile& reference,
                                  const Backend& backend, DType dtype) {
  const auto forward = [&](const Context& context, const std::vector<Tensor>& inputs) {
    const size_t expected_count = network.get_view_layout().inputs.size();
    if (inputs.size() != expected_count) {
      throw std::runtime_error(
          std::format("the reference file has {} inputs, but the model takes {}", inputs.size(),
                      expected_count));
    }
    return network.forward(context, inputs);
  };
  return verify_module(network, forward, reference,
                       {.backend = backend,
                        .dtype = dtype,
                        .load_weights = false,
                        .compute_loss = ops::binary_cross_entropy_with_logits});
}

}  // namespace patchcraft
