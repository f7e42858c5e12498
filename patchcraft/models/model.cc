#include "patchcraft/models/model.h"

#include <xxhash.h>

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/error_message.h"
#include "base/text.h"
#include "engine/weights/stored_json.h"
#include "patchcraft/models/model_import.h"

namespace patchcraft {

// The JSON keys are part of the file format and of the model hash. Default values are omitted.
void to_json(nlohmann::json& json, const ModelConfig& config) {
  const ModelConfig defaults;
  json = {{"patch", config.patch_size}, {"mosaic", config.mosaic_size}};
  if (config.ablation != defaults.ablation) json["ablation"] = config.ablation;
  if (config.architecture != defaults.architecture) json["topology"] = config.architecture;
}

void from_json(const nlohmann::json& json, ModelConfig& config) {
  const ModelConfig defaults;
  config = {json.at("patch"), json.at("mosaic"), json.value("ablation", defaults.ablation),
            json.value("topology", defaults.architecture)};
}

void to_json(nlohmann::json& json, const Calibration& calibration) {
  json = {{"scale", calibration.scale},
          {"offset", calibration.offset},
          {"band_low", calibration.lower_threshold},
          {"band_high", calibration.upper_threshold}};
}

void from_json(const nlohmann::json& json, Calibration& calibration) {
  calibration = {json.at("scale"), json.at("offset"), json.at("band_low"), json.at("band_high")};
}

namespace {

using Json = nlohmann::json;
using Metadata = std::map<std::string, std::string>;

// The prefix separates these keys from the metadata of other programs.
constexpr const char* kVersionKey = "patchcraft.format_version";
constexpr const char* kConfigKey = "patchcraft.config";
constexpr const char* kCalibrationKey = "patchcraft.calibration";
constexpr const char* kGreyscaleKey = "patchcraft.validated_on_greyscale";
constexpr const char* kProvenanceKey = "patchcraft.provenance";

void (*note_handler)(const std::string& note) = [](const std::string& /*note*/) {};

// Returns the metadata that affects detection results.
Metadata serialize_settings(const Model& model) {
  Metadata settings = {{kConfigKey, Json(model.config()).dump()}};
  if (model.calibration) settings[kCalibrationKey] = Json(*model.calibration).dump();
  if (model.is_validated_on_greyscale) settings[kGreyscaleKey] = "true";
  return settings;
}

// Returns std::nullopt if `key` is absent.
template <typename T>
std::optional<T> parse_setting(const Metadata& metadata, const char* key) {
  if (!metadata.contains(key)) return std::nullopt;
  try {
    const Json stored = parse_stored_json(metadata.at(key));
    const T value = from_stored_json<T>(stored);
    // The round trip detects unknown fields and truncated numbers.
    if (Json(value) == stored) return value;
  } catch (const Json::exception&) {  // Both exceptions are reported below.
  } catch (const std::runtime_error&) {
  }
  throw std::runtime_error(std::format("the metadata value of {} is not valid", key));
}

void check_format_version(const Metadata& metadata) {
  const int version = parse_setting<int>(metadata, kVersionKey).value_or(kModelFormatVersion);
  if (version == kModelFormatVersion) return;
  throw std::runtime_error(std::format(
      "the file has format version {}, but this program reads version {}; upgrade the program",
      version, kModelFormatVersion));
}

void check_variances(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(".running_var") && std::ranges::min(tensor.values<float>()) < 0)
      throw std::runtime_error(std::format("{} contains a negative variance", name));
  }
}

void erase_optimizer_state(auto& tensors) {
  std::erase_if(tensors,
                [](const auto& entry) { return entry.first.starts_with(kOptimizerPrefix); });
}

Model import_model(WeightIndex index, const std::string& path) {
  check_format_version(index.metadata);  // First, because a later version may have other tensors.
  erase_optimizer_state(index.tensors);
  const auto stored_config = parse_setting<ModelConfig>(index.metadata, kConfigKey);
  ImportedWeights weights = import_weights(index, stored_config);
  index.metadata[kConfigKey] = Json(weights.config).dump();
  if (!stored_config && weights.config != ModelConfig{})
    weights.notes.push_back("no settings are stored; inferred " + index.metadata.at(kConfigKey));
  Model model = load_model_from_weights({std::move(weights.tensors), index.metadata});
  for (const std::string& note : weights.notes)
    note_handler(std::format("{}: {}", escape_for_terminal(path), note));
  return model;
}

}  // namespace

void set_model_note_handler(void (*handler)(const std::string& note)) {
  note_handler = handler;
}

std::string Model::compute_hash() const {
  WeightFile content{network->state_dict(), serialize_settings(*this)};
  // BatchNorm's batch counters do not affect results.
  std::erase_if(content.tensors,
                [](const auto& entry) { return entry.second.dtype() == DType::i64; });
  const std::string bytes = serialize_safetensors(content);
  return std::format("{:012x}", XXH64(bytes.data(), bytes.size(), 0) >> 16);
}

Model load_model(const std::string& path) {
  if (path == "built-in") return load_built_in_model();
  WeightIndex index = open_weight_file(path);
  try {
    return import_model(std::move(index), path);
  } catch (const std::exception& error) {
    throw std::runtime_error(std::format("{} is not a usable PatchCraft model: {}",
                                         escape_for_terminal(path), format_exception(error)));
  }
}

Model load_model_or_default(const std::string& path) {
  return path.empty() ? load_built_in_model() : load_model(path);
}

Model load_model_from_weights(WeightFile file) {
  const Metadata& metadata = file.metadata;
  check_format_version(metadata);
  Model model(parse_setting<ModelConfig>(metadata, kConfigKey).value_or(ModelConfig{}));
  model.calibration = parse_setting<Calibration>(metadata, kCalibrationKey);
  if (const auto& calibration = model.calibration;
      calibration && calibration->lower_threshold > calibration->upper_threshold) {
    throw std::runtime_error(std::format("the calibration's band_low {} is above its band_high {}",
                                         calibration->lower_threshold,
                                         calibration->upper_threshold));
  }
  model.is_validated_on_greyscale = parse_setting<bool>(metadata, kGreyscaleKey).value_or(false);
  if (metadata.contains(kProvenanceKey)) model.provenance = metadata.at(kProvenanceKey);

  erase_optimizer_state(file.tensors);
  model.network->load_state_dict(file.tensors);
  check_variances(model.network->state_dict());
  return model;
}

WeightFile to_weight_file(const Model& model) {
  WeightFile file{model.network->state_dict(), serialize_settings(model)};
  file.metadata["format"] = "pt";  // PyTorch's safetensors loaders require this entry.
  file.metadata[kVersionKey] = std::to_string(kModelFormatVersion);
  file.metadata[kProvenanceKey] = model.provenance;
  return file;
}

std::string serialize_model(const Model& model) {
  return serialize_safetensors(to_weight_file(model));
}

}  // namespace patchcraft
