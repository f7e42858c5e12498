// Computes the logits of views, on any back end.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "patchcraft/models/architecture.h"

namespace patchcraft {

// The error message for a logit or feature that overflowed, which can happen even with finite
// weights.
inline constexpr const char* kOverflowError = "the model's output is not finite";

// Holds a copy of the network on the back end's device. Thread-safe. On a GPU, the views of
// concurrent calls are scored in shared batches; a view's logit does not depend on its batch.
class Scorer {
 public:
  Scorer(const Architecture& network, const Backend& backend);
  ~Scorer();

  // Returns one logit per view.
  std::vector<double> score_views(std::span<const View> views) const;

 private:
  class Batcher;

  std::unique_ptr<Architecture> network_;
  Backend backend_;
  std::unique_ptr<Batcher> batcher_;  // Null on the CPU.
};

}  // namespace patchcraft
