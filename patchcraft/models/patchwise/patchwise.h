// The architecture of the built-in model. It has the paper's high-pass filters, but no subtraction
// of two mosaics: the network scores each patch independently, and a view's logit is their mean.
#pragma once

#include <memory>

#include "patchcraft/models/architecture.h"

namespace patchcraft {

std::unique_ptr<Architecture> make_patchwise_architecture(const ModelConfig& config);

}  // namespace patchcraft
