// A network with its calibration and metadata, and its file format (docs/model-files.md).
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/weights/weight_file.h"
#include "patchcraft/models/registry.h"

namespace patchcraft {

inline constexpr int kModelFormatVersion = 1;

// A training checkpoint is a model file with additional tensors, whose names have this prefix.
inline constexpr std::string_view kOptimizerPrefix = "optimizer/";

struct Calibration {
  // probability = sigmoid(scale * logit + offset)
  double scale = 1;
  double offset = 0;

  // Logits in [lower_threshold, upper_threshold] are inconclusive.
  double lower_threshold = 0;
  double upper_threshold = 0;
};

struct Model {
  // The weights are zero until they are initialized or loaded.
  explicit Model(const ModelConfig& config = {}) : network(make_architecture(config)) {}

  const ModelConfig& config() const { return network->config(); }

  // Returns a hash, in 12 hexadecimal digits, of the weights and all members except `provenance`.
  // A checkpoint and the model converted from it have the same hash.
  std::string compute_hash() const;

  std::unique_ptr<Architecture> network;
  std::optional<Calibration> calibration;
  bool is_validated_on_greyscale = false;
  std::string provenance;  // Free text that says how the model was made.
};

// Returns the model that is compiled into the library (docs/model.md).
Model load_built_in_model();

// Reads a safetensors file or a PyTorch checkpoint. The path "built-in" selects the built-in model.
// Throws std::runtime_error with the path and the cause.
Model load_model(const std::string& path);

// Returns the built-in model if `path` is empty.
Model load_model_or_default(const std::string& path);

// load_model() calls `handler` with each note on what it ignored or inferred. By default the notes
// are discarded. Set the handler before any thread loads a model.
void set_model_note_handler(void (*handler)(const std::string& note));

// Unlike load_model(), requires exactly the network's tensor names.
Model load_model_from_weights(WeightFile file);

WeightFile to_weight_file(const Model& model);

// Returns the contents of a safetensors file.
std::string serialize_model(const Model& model);

}  // namespace patchcraft
