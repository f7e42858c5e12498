#include "engine/weights/weight_file.h"

#include <format>
#include <stdexcept>
#include <string_view>

#include "base/error_message.h"
#include "base/files.h"
#include "base/text.h"
#include "engine/weights/weight_index.h"

namespace patchcraft {
namespace {

// Rejects a file of another format after reading only its first bytes.
WeightIndex index_file(InputFile& file) {
  const std::string_view signature = as_text(file.read_prefix(64));
  if (signature.empty()) throw std::runtime_error("the file is empty");
  if (signature.starts_with("PK\3\4"))
    return index_torch_checkpoint(file.read_all(kMaxWeightBytes));
  if (signature.size() > 8 && signature[7] == 0 && signature[8] == '{')
    return index_safetensors(file.read_all(kMaxWeightBytes));
  if (signature.starts_with("\x80")) {
    throw std::runtime_error(
        "this is a bare pickle, or in the format of PyTorch before 1.6; load it and save it again "
        "with torch.save");
  }
  if (signature.starts_with("version https://git-lfs") || signature.starts_with("<")) {
    throw std::runtime_error(
        "this is a web page or a Git LFS pointer, not the weights; download the file itself");
  }
  throw std::runtime_error("this is neither a safetensors file nor a PyTorch checkpoint");
}

[[noreturn]] void throw_read_error(const std::string& path, const std::exception& error) {
  throw std::runtime_error(
      std::format("cannot read {}: {}", escape_for_terminal(path), format_exception(error)));
}

}  // namespace

WeightFile WeightIndex::load_all() const {
  WeightFile file{.tensors = {}, .metadata = metadata};
  for (const auto& [name, stored] : tensors) file.tensors[name] = stored.load();
  return file;
}

WeightIndex open_weight_file(const std::string& path) {
  try {
    const auto file = std::make_shared<InputFile>(path);
    WeightIndex index = index_file(*file);
    index.file_owner = file;
    return index;
  } catch (const std::exception& error) {
    throw_read_error(path, error);
  }
}

WeightFile read_weight_file(const std::string& path) {
  const WeightIndex index = open_weight_file(path);
  try {
    return index.load_all();
  } catch (const std::exception& error) {
    throw_read_error(path, error);
  }
}

}  // namespace patchcraft
