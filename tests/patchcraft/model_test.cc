#include "patchcraft/models/model.h"

#include <utility>

#include "base/text.h"
#include "engine/weights/weight_file.h"
#include "tests/model_support.h"

namespace patchcraft::tests {
namespace {

TEST_CASE("a saved model keeps its weights and settings") {
  Model model = make_random_model({16, 96, "no-boundary"});
  model.calibration = {0.1, -0.3, -1, 2.5};
  model.is_validated_on_greyscale = true;
  model.provenance = "a test";
  const TemporaryDirectory directory;
  const Model loaded = load_model(directory.write("model", serialize_model(model)));
  CHECK(loaded.config() == ModelConfig{16, 96, "no-boundary"});
  CHECK(loaded.calibration.value().upper_threshold == 2.5);
  CHECK(loaded.is_validated_on_greyscale);
  CHECK(loaded.provenance == "a test");
  CHECK(serialize_model(loaded) == serialize_model(model));
}

TEST_CASE("the prefixes of PyTorch's wrappers are dropped in safetensors too") {
  WeightFile file;
  for (const auto& [name, tensor] : read_weight_file(kRandomWeights).tensors)
    file.tensors["model._orig_mod.module." + name] = tensor;
  const TemporaryDirectory directory;
  CHECK(load_model(directory.write("model", serialize_safetensors(file))).compute_hash() ==
        load_model(kRandomWeights).compute_hash());
}

TEST_CASE("the metadata keys of format version 1 survive a round trip") {
  WeightFile file = read_weight_file(kRandomWeights);
  file.metadata = {
      {"format", "pt"},
      {"patchcraft.format_version", "1"},
      {"patchcraft.config", R"({"ablation":"no-contrast","mosaic":128,"patch":16})"},
      {"patchcraft.calibration", R"({"band_high":2.0,"band_low":-1.0,"offset":0.5,"scale":3.0})"},
      {"patchcraft.validated_on_greyscale", "true"},
      {"patchcraft.provenance", "a test"}};
  const TemporaryDirectory directory;
  const Model model = load_model(directory.write("model", serialize_safetensors(file)));
  CHECK(parse_safetensors(as_bytes(serialize_model(model))).metadata == file.metadata);
}

TEST_CASE("the hash depends only on what can change a result") {
  Model model = load_model(kRandomWeights);
  std::string hash = model.compute_hash();
  CHECK(hash == "1fcc8a7ee0ed");  // Score files refer to it, so it must never change.
  model.provenance = "another provenance";
  model.network->state_dict().at("group2.1.num_batches_tracked").mutable_values<int64_t>()[0] = 5;
  CHECK(model.compute_hash() == hash);
  const auto has_hash_changed = [&] {
    return std::exchange(hash, model.compute_hash()) != model.compute_hash();
  };
  model.network->state_dict().at("fc2.bias").mutable_values<float>()[0] += 1e-6F;
  CHECK(has_hash_changed());
  CHECK(make_random_model({16, 256}).compute_hash() != make_random_model({}).compute_hash());
  model.calibration.emplace();
  CHECK(has_hash_changed());
}

TEST_CASE("an invalid model file is rejected") {
  const TemporaryDirectory directory;
  const auto get_load_error = [&](const WeightFile& file) {
    return get_error_message(
        [&] { load_model(directory.write("model", serialize_safetensors(file))); });
  };
  NamedTensors tensors = read_weight_file(kRandomWeights).tensors;
  CHECK(get_load_error({tensors, {{"patchcraft.format_version", "2"}}}) == Containing{"upgrade"});
  CHECK(get_load_error({tensors, {{"patchcraft.config", R"({"patch":0,"mosaic":256})"}}}) ==
        Containing{"at least 2"});
  for (const char* config : {"{", R"({"patch":32})", R"({"patch":32.5,"mosaic":256})",
                             R"({"patch":32,"mosaic":256,"unknown":1})"}) {
    CHECK(get_load_error({tensors, {{"patchcraft.config", config}}}) ==
          Containing{"config is not valid"});
  }
  const char* reversed_thresholds = R"({"band_high":1.0,"band_low":2.0,"offset":0.0,"scale":1.0})";
  CHECK(get_load_error({tensors, {{"patchcraft.calibration", reversed_thresholds}}}) ==
        Containing{"band_low 2 is above its band_high 1"});
  tensors.at("group2.1.running_var").mutable_values<float>()[3] = -1;
  CHECK(get_load_error({tensors, {}}) == Containing{"negative variance"});
  CHECK(get_load_error({}) == Containing{"not a usable PatchCraft model"});
}

}  // namespace
}  // namespace patchcraft::tests
