// Parses the input as a PyTorch checkpoint if it is a zip archive, and otherwise as the pickle
// inside one, because few mutations would pass the archive's checksums.
#include "engine/weights/pickle.h"
#include "engine/weights/state_dict_search.h"
#include "patchcraft/models/model_import.h"
#include "tests/fuzz/support.h"
#include "tests/zip_archive.h"

namespace patchcraft::fuzz {
namespace {

constexpr char kStoredByte = 0x11;

void search_index(const WeightIndex& index) {
  is_accepted<std::exception>(
      [&] { find_state_dict(index, {"half", "sliced"}); });  // Names in the seeds.
  is_accepted<std::exception>([&] { import_weights(index, std::nullopt); });
}

void fuzz_pickle(std::string_view input) {
  // A copy of the exact size, so that the sanitizer sees a read past its end.
  const std::vector<char> exact_size_copy(input.begin(), input.end());
  if (!is_accepted([&] { pickle::Document({exact_size_copy.data(), exact_size_copy.size()}); }))
    return;

  std::map<std::string, std::string> files = {{"a/data.pkl", std::string(input)}};
  for (const char key : std::string_view("01234"))
    files[std::string("a/data/") + key] = std::string(48, kStoredByte);
  const std::string archive = tests::make_zip_archive(files);
  WeightIndex index;
  if (!is_accepted<std::exception>([&] { index = index_torch_checkpoint(as_bytes(archive)); }))
    return;
  search_index(index);
  WeightFile file;
  if (!is_accepted<std::exception>([&] { file = index.load_all(); })) return;
  for (const auto& [name, tensor] : file.tensors) {
    check_invariant(tensor.shape() == index.tensors.at(name).shape,
                    "the index has the tensor's shape");
    if (tensor.size() == 0 || tensor.dtype() == DType::f32) continue;  // f32 may have been upcast.
    // The low byte of the last element, which an integer upcast preserves.
    check_invariant(
        tensor.bytes().last(get_element_size(tensor.dtype())).front() == std::byte{kStoredByte},
        "a tensor comes from its storage");
  }
}

}  // namespace

void fuzz_input(std::string_view input) {
  if (!input.starts_with("PK")) return fuzz_pickle(input);
  is_accepted([&] {
    const WeightIndex index = open_weight_file(write_memory_file(input));
    search_index(index);
    read_weight_file(write_memory_file(input));
  });
}

}  // namespace patchcraft::fuzz
