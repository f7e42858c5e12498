#pragma once

#include <concepts>
#include <utility>

#include "engine/ops/ops.h"
#include "layers/sequential.h"

namespace patchcraft {

// A residual connection (He et al., 2016): body(input) + shortcut(input). The default shortcut is
// the identity; if the body changes the shape, the shortcut must produce that shape too.
struct Residual : Layer {
  // Residual(Residual(...)) calls the move constructor; to nest them, pass Sequential() as
  // shortcut.
  template <std::derived_from<Layer> Body, std::derived_from<Layer> Shortcut = Sequential>
  explicit Residual(Body body, Shortcut shortcut = {})
      : body(register_module("body", std::move(body))),
        shortcut(register_module("shortcut", std::move(shortcut))) {}

  Tensor forward(const Context& context, Tensor input) const override {
    const Tensor residual = body(context, input);
    return ops::add(context, residual, shortcut(context, input));
  }

  Layer& body;
  Layer& shortcut;
};

}  // namespace patchcraft
