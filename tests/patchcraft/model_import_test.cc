// Checkpoints in the forms that PyTorch and Lightning users save.
#include <map>
#include <string>
#include <vector>

#include "base/text.h"
#include "tests/model_support.h"
#include "tests/zip_archive.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;

using PickledEntries = std::map<std::string, std::string>;  // From a key to its pickled value.

std::string pickle_integer(int32_t value) {
  return "J" + std::string(reinterpret_cast<const char*>(&value), 4);
}

std::string pickle_text(const std::string& text) {
  return "U"s + static_cast<char>(text.size()) + text;
}

std::string pickle_dict(const PickledEntries& entries) {
  std::string pickle = "}(";
  for (const auto& [key, value] : entries) pickle += pickle_text(key) + value;
  return pickle + "u";
}

PickledEntries operator|(PickledEntries first, PickledEntries second) {
  first.merge(second);
  return first;
}

std::vector<std::string> recorded_notes;

class CheckpointFixture {
 public:
  CheckpointFixture() {
    set_model_note_handler([](const std::string& note) { recorded_notes.push_back(note); });
  }

  // A contiguous tensor, with a storage of its own.
  std::string pickle_tensor(const std::string& type, const Shape& shape, std::string_view bytes) {
    const std::string key = std::to_string(files_.size());
    files_["archive/data/" + key] = bytes;
    std::string sizes;
    std::string strides;
    int64_t stride = count_elements(shape);
    for (const int64_t size : shape) {
      sizes += pickle_integer(size);
      strides += pickle_integer(stride /= size);
    }
    return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\n" + type + "Storage\n" +
           pickle_text(key) + "U\3cpuNtQK\0("s + sizes + "t(" + strides + "ttR";
  }

  PickledEntries pickle_state(const Model& source, const std::string& prefix = "") {
    PickledEntries entries;
    for (const auto& [name, tensor] : source.network->state_dict()) {
      entries[prefix + name] = pickle_tensor(
          tensor.dtype() == DType::f32 ? "Float" : "Long", tensor.shape(),
          {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
    }
    return entries;
  }

  std::string make_archive(const PickledEntries& root) {
    files_["archive/data.pkl"] = "\x80\2" + pickle_dict(root) + ".";
    return make_zip_archive(files_);
  }

  // The model's hash, or the error message.
  std::string load_bytes(const std::string& bytes) {
    recorded_notes.clear();
    try {
      return load_model(directory_.write("checkpoint", bytes)).compute_hash();
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  std::string load_entries(const PickledEntries& root) { return load_bytes(make_archive(root)); }

  static std::string get_notes() { return join(recorded_notes, "\n"); }

  Model make_other_model() const {
    Model other;
    other.network->load_state_dict(model.network->state_dict());
    other.network->set_head(std::vector<double>(32, 1), 0);
    return other;
  }

  const Model model = make_random_model({});
  const std::string expected_hash = model.compute_hash();

 private:
  std::map<std::string, std::string> files_;
  TemporaryDirectory directory_;
};

TEST_CASE_FIXTURE(CheckpointFixture, "a state dict is found under any keys and any prefix") {
  Random random(0);
  for (int i = 0; i < 8; ++i) {
    std::string prefix;
    for (int64_t depth = random.sample_uniform_int(4); depth > 0; --depth)
      prefix += pick_random(random, {"module.", "net.", "_orig_mod.", "model.", "0."});
    PickledEntries root;
    for (const auto& [name, value] : pickle_state(model)) {  // With one wrapped submodule.
      const std::string wrapper = i % 2 == 0 ? "_orig_mod." : "module.";
      root[prefix + (name.starts_with("group2.") ? std::string(name).insert(7, wrapper) : name)] =
          value;
    }
    for (int64_t depth = random.sample_uniform_int(3); depth > 0; --depth) {
      root = {{pick_random(random, {"net", "state_dict", "weights"}), pickle_dict(root)},
              {"model", pickle_dict({{"depth", pickle_integer(10)}})}};
    }
    INFO(prefix);
    CHECK(load_entries(root) == expected_hash);
    CHECK(get_notes().empty());
  }
}

TEST_CASE_FIXTURE(CheckpointFixture, "tensors that the network does not need are never loaded") {
  const PickledEntries unused = {
      {"net.mask", pickle_tensor("Bool", {2}, "\1\0"s)},
      {"criterion.pos_weight", pickle_tensor("ComplexFloat", {1}, "12345678")},
      {"teacher.weight", pickle_tensor("Float", {30'000, 30'000}, "")}};
  const std::string optimizer = pickle_dict({{"exp_avg", pickle_tensor("Float", {1}, "1234")}});
  CHECK(load_entries({{"state_dict", pickle_dict(pickle_state(model, "net.") | unused)},
                      {"optimizer_states", "(" + optimizer + "t"}}) == expected_hash);
  CHECK(get_notes() == Containing{R"(: "criterion.pos_weight", "teacher.weight", "mask")"});
  CHECK(!get_notes().contains("exp_avg"));
}

TEST_CASE_FIXTURE(CheckpointFixture, "a network with more or fewer layers is rejected") {
  PickledEntries state = pickle_state(model);
  const std::string vector = pickle_tensor("Float", {1}, "1234");
  const std::string matrix = pickle_tensor("Float", {1, 1}, "1234");
  for (const PickledEntries& layer : std::vector<PickledEntries>{
           {{"fc3.weight", matrix}}, {{"norm.bias", vector}}, {{"group2.2.weight", vector}}})
    CHECK(load_entries(state | layer) == Containing{"belongs to no layer"});
  CHECK(load_entries(state | PickledEntries{{"criterion.weight", vector}}) == expected_hash);
  state.erase("fc2.weight");
  CHECK(load_entries(state) == Containing{"fc2.weight is missing"});
  CHECK(load_entries({{"conv1.weight", matrix}, {"head.weight", matrix}}) ==
        Containing{R"(the file's keys are: "conv1", "head")"});
}

TEST_CASE_FIXTURE(CheckpointFixture,
                  "of several state dicts, only a conventional key selects one") {
  const std::string state = pickle_dict(pickle_state(model));
  const std::string other_state = pickle_dict(pickle_state(make_other_model()));
  CHECK(load_entries({{"ema", other_state}, {"model", state}}) == expected_hash);
  CHECK(get_notes() == Containing{R"(under "model/", not those under "ema/")"});
  CHECK(load_entries({{"ema", other_state}, {"net", state}}) ==
        Containing{R"(different weights for the network under "ema/", "net/")"});
  CHECK(load_entries({{"best", state}, {"last", state}}) == expected_hash);
}

TEST_CASE_FIXTURE(CheckpointFixture, "the architecture is inferred from the tensors") {
  for (const ModelConfig& config :
       {ModelConfig{.ablation = "no-hpf"}, load_built_in_model().config()}) {
    Model original(config);
    Random random(0);
    randomize_module(*original.network, random);
    CHECK(load_entries(pickle_state(original)) == original.compute_hash());
    CHECK(get_notes() == Containing{"inferred"});
    CHECK(load_bytes(serialize_safetensors({original.network->state_dict(), {}})) ==
          original.compute_hash());
    CHECK(load_bytes(serialize_model(original)) == original.compute_hash());
    CHECK(get_notes().empty());
  }
}

TEST_CASE_FIXTURE(CheckpointFixture, "CRCs are checked unless the archive stores none") {
  std::string archive = make_archive(pickle_state(model));
  // A CRC is 16 bytes into the entry's record in the central directory.
  std::vector<size_t> crc_offsets;
  for (size_t offset = 0; (offset = archive.find("PK\1\2", offset + 1)) != archive.npos;)
    crc_offsets.push_back(offset + 16);
  archive.replace(crc_offsets.front(), 4, 4, '\0');
  CHECK(load_bytes(archive) == Containing{"damaged"});
  for (const size_t offset : crc_offsets) archive.replace(offset, 4, 4, '\0');
  CHECK(load_bytes(archive) == expected_hash);
}

TEST_CASE_FIXTURE(CheckpointFixture, "narrow integer types are widened") {
  const TemporaryDirectory directory;
  const std::string archive = make_archive({{"bool", pickle_tensor("Bool", {2}, "\1\0"s)},
                                            {"int8", pickle_tensor("Char", {1}, "\xfe")},
                                            {"int16", pickle_tensor("Short", {1}, "\xfe\xff")},
                                            {"int32", pickle_tensor("Int", {1}, "\0\0\1\0"s)}});
  const NamedTensors tensors = read_weight_file(directory.write("checkpoint", archive)).tensors;
  CHECK(to_vector(tensors.at("bool")) == std::vector<double>{1, 0});
  CHECK(to_vector(tensors.at("int8")) == std::vector<double>{-2});
  CHECK(to_vector(tensors.at("int16")) == std::vector<double>{-2});
  CHECK(to_vector(tensors.at("int32")) == std::vector<double>{65536});
}

}  // namespace
}  // namespace patchcraft::tests
