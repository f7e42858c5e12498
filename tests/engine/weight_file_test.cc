#include "engine/weights/weight_file.h"

#include <filesystem>

#include "base/text.h"
#include "engine/ops/ops.h"
#include "engine/weights/state_dict_search.h"
#include "tests/support.h"
#include "tests/zip_archive.h"

namespace patchcraft::tests {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

std::string get_safetensors_error(const std::string& header, size_t data_size) {
  const uint64_t size = header.size();
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&size), 8) + header + std::string(data_size, '\0');
  return get_error_message([&] { parse_safetensors(as_bytes(bytes)); });
}

// A checkpoint with this pickle, and a storage "0" of four floats.
std::string get_checkpoint_error(const std::string& pickle) {
  const std::string archive =
      make_zip_archive({{"a/data.pkl", pickle}, {"a/data/0", std::string(16, '\0')}});
  return get_error_message([&] { index_torch_checkpoint(as_bytes(archive)).load_all(); });
}

// {"w": a tensor with one axis}
std::string make_tensor_pickle(int32_t offset, int32_t length, int32_t stride,
                               const std::string& key = "0") {
  const auto encode_int32 = [](int32_t value) {
    return "J" + std::string(reinterpret_cast<char*>(&value), 4);
  };
  return "\x80\2}U\1wctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1" +
         key + "U\3cpuK\4tQ" + encode_int32(offset) + encode_int32(length) + "\x85" +
         encode_int32(stride) + "\x85tRs.";
}

TEST_CASE("safetensors keep names, shapes, types, values and metadata") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    WeightFile file{{}, {{"note", "\"quoted\"\n\xc3\xa9"}}};
    for (int64_t i = random.sample_uniform_int(6); i > 0; --i) {
      Shape shape(random.sample_uniform_int(4));
      for (int64_t& length : shape) length = random.sample_uniform_int(4);
      file.tensors["t" + std::to_string(i)] =
          ops::clamp({}, make_random_tensor(shape, random, 50), {0, 255})
              .to(static_cast<DType>(random.sample_uniform_int(4)));
    }
    const WeightFile parsed = parse_safetensors(as_bytes(serialize_safetensors(file)));
    CHECK(parsed.metadata == file.metadata);
    REQUIRE(parsed.tensors.size() == file.tensors.size());
    for (const auto& [name, tensor] : file.tensors)
      CHECK(is_bitwise_equal(parsed.tensors.at(name), tensor));
  }
}

TEST_CASE("safetensors with wrong sizes or offsets are rejected") {
  const auto format_entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const auto get_entry_error = [&](const std::string& shape, const std::string& offsets,
                                   size_t size) {
    return get_safetensors_error(R"({"a":)" + format_entry(shape, offsets) + "}", size);
  };
  CHECK(get_entry_error("[2]", "[0,8]", 8) == "no error");
  CHECK(get_entry_error("[2]", "[0,8]", 7) == Containing{"truncated"});
  CHECK(get_entry_error("[2]", "[0,8]", 9) == Containing{"after the last"});
  CHECK(get_entry_error("[3]", "[0,8]", 8) == Containing{"do not match"});
  CHECK(get_entry_error("[2]", "[0]", 8) == Containing{"two elements"});
  CHECK(get_entry_error("[-2]", "[0,8]", 8) == Containing{"non-negative integers"});
  CHECK(get_entry_error("[4294967296,4294967296]", "[0,0]", 0) == Containing{"invalid shape"});
  CHECK(get_safetensors_error(R"({"a":)" + format_entry("[1]", "[0,4]") + R"(,"b":)" +
                                  format_entry("[1]", "[0,4]") + "}",
                              4) == Containing{"do not match"});
  CHECK(get_safetensors_error(R"({"a":{"dtype":"F8","shape":[],"data_offsets":[0,1]}})", 1) ==
        Containing{"unsupported element type"});
  // Brackets in a string do not count as nesting, even after an escaped quote.
  CHECK(get_safetensors_error(R"({"__metadata__":{"a":"\")" + std::string(99, '[') + "\"}}", 0) ==
        "no error");
  CHECK(get_safetensors_error(std::string(kMaxWeightHeaderBytes + 1, ' '), 0) ==
        Containing{"limit"});
}

TEST_CASE("PyTorch checkpoints are read with every wrapper dict, and no code in them is executed") {
  for (const std::string name : {"bare", "wrapped", "with_extras", "protocol4", "trap"}) {
    INFO(name);
    const WeightIndex index = open_weight_file("tests/fixtures/checkpoints/" + name + ".pth");
    NamedTensors tensors;
    for (const auto& [key, stored] : find_state_dict(index, {"half", "sliced"}).tensors)
      tensors[key] = stored->load();
    REQUIRE(tensors.size() == 7);
    CHECK(tensors.at("transposed").shape() == Shape{4, 3});
    CHECK(to_vector(tensors.at("transposed")) == Values{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11});
    CHECK(to_vector(tensors.at("sliced")) == Values{3, 5, 7});
    CHECK(to_vector(tensors.at("expanded")) == Values{5, 5});
    CHECK(to_vector(tensors.at("half")) == Values{1.5, -0.25});
    CHECK(to_vector(tensors.at("bfloat")) == Values{1.5, -0.25});
    CHECK(to_vector(tensors.at("parameter")) == Values{0.1});
    CHECK(is_bitwise_equal(tensors.at("counter"), Tensor::full({}, 7, DType::i64)));
  }
  CHECK_FALSE(std::filesystem::exists("pickle-was-executed"));
}

TEST_CASE("a pickled module gives the tensors of its state dict") {
  const NamedTensors tensors =
      read_weight_file("tests/fixtures/checkpoints/whole_module.pth").tensors;
  REQUIRE(tensors.size() == 2);
  CHECK(tensors.at("weight").shape() == Shape{1, 1});
  CHECK(tensors.at("bias").shape() == Shape{1});
}

TEST_CASE("a checkpoint's offsets, sizes and strides are checked") {
  CHECK(get_checkpoint_error(make_tensor_pickle(0, 4, 1)) == "no error");
  CHECK(get_checkpoint_error(make_tensor_pickle(1, 4, 1)) == Containing{"exceeds its storage"});
  CHECK(get_checkpoint_error(make_tensor_pickle(0, 3, 2)) == Containing{"exceeds its storage"});
  CHECK(get_checkpoint_error(make_tensor_pickle(0, INT32_MAX, INT32_MAX)) ==
        Containing{"exceeds its storage"});
  CHECK(get_checkpoint_error(make_tensor_pickle(3, 2, -1)) == Containing{"damaged"});
  CHECK(get_checkpoint_error(make_tensor_pickle(0, INT32_MAX, 0)) == Containing{"bytes in total"});
  CHECK(get_checkpoint_error(make_tensor_pickle(0, 4, 1, "1")) == Containing{"lacks"});
  CHECK(get_checkpoint_error(std::string(600'000, 'N')) == Containing{"values"});
  CHECK(get_checkpoint_error("]q\0h\0a."s) ==
        Containing{"no state dict"});  // A list inside itself.
}

TEST_CASE("a file that holds no weights is rejected with its cause") {
  const TemporaryDirectory directory;
  const auto get_error = [&](const std::string& bytes) {
    return get_error_message([&] { read_weight_file(directory.write("weights", bytes)); });
  };
  CHECK(get_error("") == Containing{"empty"});
  CHECK(get_error("<!DOCTYPE html>") == Containing{"web page"});
  CHECK(get_error("version https://git-lfs.github.com/spec/v1") == Containing{"Git LFS"});
  CHECK(get_error("\x80\2\x8a\x0al") == Containing{"before 1.6"});
  CHECK(get_error(read_text_file("tests/fixtures/checkpoints/bare.pth").substr(0, 999)) ==
        Containing{"truncated"});
  CHECK(get_error_message([&] { read_weight_file(directory / "absent"); }) ==
        Containing{"No such file"});
}

TEST_CASE("damaged weight files are parsed or rejected, and most are rejected") {
  Random random(0);
  const std::string safetensors =
      serialize_safetensors({{{"a", make_random_tensor({2, 3}, random)}}, {}});
  int rejected_count = 0;
  for (int i = 0; i < 300; ++i) {
    const std::string bytes = mutate_bytes(safetensors, random);
    rejected_count +=
        get_error_message([&] { parse_safetensors(as_bytes(bytes)); }) != "no error" ? 1 : 0;
    rejected_count +=
        get_checkpoint_error(mutate_bytes(make_tensor_pickle(0, 4, 1), random)) != "no error" ? 1
                                                                                              : 0;
  }
  CHECK(rejected_count > 400);
}

}  // namespace
}  // namespace patchcraft::tests
