#pragma once

#include "layers/verification.h"
#include "patchcraft/models/architecture.h"

namespace patchcraft {

// Compares `network`, with its current weights, with a file from tools/export_reference.py. See
// verify_module() for the side effects and the errors.
VerificationReport verify_network(Architecture& network, const WeightFile& reference,
                                  const Backend& backend, DType dtype = DType::f32);

}  // namespace patchcraft
