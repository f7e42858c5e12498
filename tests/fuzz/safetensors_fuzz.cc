// The first byte selects the format of the input:
//     {   a JSON header, a newline, and the tensor data; the header length is prepended
//     p   lines of "key value", which override the metadata of a valid checkpoint
// Any other input is a complete file. What parses is then loaded as a model and as a checkpoint.
#include <algorithm>

#include "patchcraft/models/model_import.h"
#include "patchcraft/training/checkpoint.h"
#include "tests/fuzz/support.h"

namespace patchcraft::fuzz {
namespace {

void fuzz_checkpoint_overrides(const WeightFile& overrides) {
  static const WeightFile kValidCheckpoint = [] {
    Checkpoint checkpoint = create_initial_checkpoint({{"recipe", "paper"}});
    checkpoint.model.calibration.emplace();
    checkpoint.model.is_validated_on_greyscale = true;
    return parse_safetensors(as_bytes(serialize_checkpoint(checkpoint)));
  }();
  // Building a network is 100 times slower than parsing, so irrelevant overrides are skipped.
  const auto is_checkpoint_key = [](const auto& entry) {
    return kValidCheckpoint.tensors.contains(entry.first) ||
           entry.first.starts_with(kOptimizerPrefix) ||
           (kValidCheckpoint.metadata.contains(entry.first) &&
            entry.first.starts_with("patchcraft."));
  };
  if (std::ranges::none_of(overrides.tensors, is_checkpoint_key) &&
      std::ranges::none_of(overrides.metadata, is_checkpoint_key)) {
    return;
  }
  WeightFile file = kValidCheckpoint;
  for (const auto& [name, tensor] : overrides.tensors) file.tensors[name] = tensor;
  for (const auto& [key, value] : overrides.metadata) file.metadata[key] = value;
  is_accepted<std::exception>([&] {
    Checkpoint checkpoint = deserialize_checkpoint(file);
    // The schedule's arithmetic must be valid for every accepted checkpoint.
    ScheduleState& state = checkpoint.schedule;
    const auto schedule = checkpoint.recipe->make_schedule(state, /*epoch_size=*/10);
    schedule->record_step(state.position + checkpoint.recipe->settings.batch_size);
    schedule->record_validation({0.5, 1});
    check_invariant(state.step > 0 && state.learning_rate >= 0, "the run can continue");
  });
}

void fuzz_metadata(std::string_view input) {
  WeightFile overrides;
  for (const std::string& line : split_and_trim(input, '\n')) {
    const size_t space = line.find(' ');
    overrides.metadata[line.substr(0, space)] = line.substr(space + 1);
  }
  fuzz_checkpoint_overrides(overrides);
}

void fuzz_safetensors_file(std::string_view input) {
  WeightIndex index;
  if (!is_accepted<std::exception>([&] { index = index_safetensors(as_bytes(input)); })) return;
  is_accepted<std::exception>([&] { import_weights(index, std::nullopt); });
  WeightFile file;
  if (!is_accepted<std::exception>([&] { file = index.load_all(); })) return;
  const std::string saved = serialize_safetensors(file);
  check_invariant(serialize_safetensors(parse_safetensors(as_bytes(saved))) == saved,
                  "a parsed file round-trips");
  fuzz_checkpoint_overrides(file);
}

}  // namespace

void fuzz_input(std::string_view input) {
  if (input.starts_with('p')) return fuzz_metadata(input);
  if (!input.starts_with('{')) return fuzz_safetensors_file(input);
  const uint64_t size = std::min(input.find('\n'), input.size());
  fuzz_safetensors_file(std::string(reinterpret_cast<const char*>(&size), 8) +
                        std::string(input).erase(size, 1));
}

}  // namespace patchcraft::fuzz
