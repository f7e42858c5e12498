// The format of torch.save: a zip archive with NAME/data.pkl, and each storage's elements in
// NAME/data/KEY. In the pickle a tensor is the call
//     _rebuild_tensor_v2(("storage", type, key, device, count), offset, shape, strides, ...)
#include <zip.h>

#include <algorithm>
#include <format>
#include <memory>
#include <set>
#include <stdexcept>
#include <utility>

#include "engine/weights/pickle.h"
#include "engine/weights/stored_type.h"
#include "engine/weights/weight_index.h"

namespace patchcraft {
namespace {

using pickle::Kind;
using pickle::Value;

class ZipArchive {
 public:
  explicit ZipArchive(std::span<const uint8_t> bytes) {
    zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
    zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (!zip_) {
      zip_source_free(source);
      throw std::runtime_error("the zip archive is truncated or damaged");
    }
    const zip_int64_t index = zip_name_locate(zip_.get(), "data.pkl", ZIP_FL_NODIR);
    const char* name = index < 0 ? nullptr : zip_get_name(zip_.get(), index, 0);
    if (name == nullptr) throw std::runtime_error("this zip archive is not a PyTorch checkpoint");
    directory_ = name;
    directory_.resize(directory_.size() - std::string_view("data.pkl").size());
    // After torch.serialization.set_crc32_options(False), every entry stores a CRC of 0.
    zip_stat_t entry_stat;
    for (zip_uint64_t i = 0; !has_crcs_ && zip_stat_index(zip_.get(), i, 0, &entry_stat) == 0; ++i)
      has_crcs_ = entry_stat.crc != 0;
    zip_error_clear(zip_.get());
  }

  bool contains(const std::string& name) const {
    return zip_name_locate(zip_.get(), (directory_ + name).c_str(), 0) >= 0;
  }

  std::string read_entry(const std::string& name, size_t max_bytes) const {
    const std::string path = directory_ + name;
    zip_stat_t entry_stat;
    if (zip_stat(zip_.get(), path.c_str(), 0, &entry_stat) != 0) {
      throw std::runtime_error(std::format("the archive lacks {:?}", name));
    }
    if (entry_stat.size > max_bytes) {
      throw std::runtime_error(
          std::format("{:?} has {} bytes; the limit is {}", name, entry_stat.size, max_bytes));
    }
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
        zip_fopen(zip_.get(), path.c_str(), 0), zip_fclose);
    std::string bytes(entry_stat.size, '\0');
    char trailing_byte = 0;  // libzip checks the CRC only on a read past the end.
    if (!file || zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
        (has_crcs_ && zip_fread(file.get(), &trailing_byte, 1) != 0)) {
      throw std::runtime_error(std::format("{:?} in the archive is damaged", name));
    }
    return bytes;
  }

 private:
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  std::string directory_;
  bool has_crcs_ = false;
};

void check_tensor_record(bool condition) {
  if (!condition) throw std::runtime_error("a tensor's record in the pickle is damaged");
}

const Value& get_item(const Value& sequence, size_t index) {
  check_tensor_record(sequence.kind == Kind::sequence && index < sequence.items.size());
  return *sequence.items[index];
}

int64_t get_unsigned(const Value& value) {
  check_tensor_record(value.kind == Kind::integer && value.number >= 0);
  return value.number;
}

Shape get_unsigned_list(const Value& sequence) {
  check_tensor_record(sequence.kind == Kind::sequence && sequence.items.size() <= kMaxStoredRank);
  Shape numbers;
  for (const Value* value : sequence.items) numbers.push_back(get_unsigned(*value));
  return numbers;
}

// The call that rebuilds a tensor, or null if `value` is not a tensor.
const Value* find_tensor_call(const Value& value) {
  const bool is_parameter = value.is_call_of("torch._utils", "_rebuild_parameter") ||
                            value.is_call_of("torch._utils", "_rebuild_parameter_with_state");
  const Value& call = is_parameter ? get_item(*value.arguments, 0) : value;
  return call.is_call_of("torch._utils", "_rebuild_tensor_v2") ? &call : nullptr;
}

// The archive and its parsed pickle, shared by the `load` functions of the index.
class CheckpointReader {
 public:
  explicit CheckpointReader(std::span<const uint8_t> bytes)
      : archive_(bytes),
        pickle_bytes_(archive_.read_entry("data.pkl", kMaxWeightHeaderBytes)),
        document_(pickle_bytes_) {
    if (archive_.contains("byteorder") && archive_.read_entry("byteorder", 16) != "little")
      throw std::runtime_error("big-endian checkpoints are not supported");
  }

  const Value& get_root() const { return document_.root(); }

  Tensor read_tensor(const Value& arguments) {
    const Value& storage_id = get_item(arguments, 0);
    check_tensor_record(storage_id.kind == Kind::persistent_id);
    const Value& type_name = get_item(*storage_id.arguments, 1);
    const StoredType& type =
        get_stored_type(std::format("{}.{}", type_name.module, type_name.text));
    const std::string& storage = load_storage(std::string(get_item(*storage_id.arguments, 2).text));
    const int64_t offset = get_unsigned(get_item(arguments, 1));
    const Shape shape = get_unsigned_list(get_item(arguments, 2));
    const Shape strides = get_unsigned_list(get_item(arguments, 3));
    check_tensor_record(shape.size() == strides.size());

    const int64_t count = count_elements(shape);
    const size_t storage_length = storage.size() / type.element_size;
    if (count > 0 &&
        compute_last_index(offset, shape, strides) >= static_cast<double>(storage_length)) {
      throw std::runtime_error(
          std::format("a tensor of shape {} at offset {} exceeds its storage of {} elements",
                      to_string(shape), offset, storage_length));
    }
    // Shared storages and zero strides let a small file describe huge tensors.
    if (count * type.element_size > remaining_tensor_bytes_)
      throw std::runtime_error(
          std::format("the tensors have over {} bytes in total", kMaxCheckpointBytes));
    remaining_tensor_bytes_ -= count * type.element_size;
    std::string dense(count * type.element_size, '\0');
    Shape coordinates(shape.size());  // Incremented in row-major order; `index` is in `storage`.
    for (int64_t element = 0, index = offset; element < count; ++element) {
      std::copy_n(&storage[index * type.element_size], type.element_size,
                  &dense[element * type.element_size]);
      for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
        index += strides[axis];
        if (++coordinates[axis] < shape[axis]) break;
        index -= std::exchange(coordinates[axis], 0) * strides[axis];
      }
    }
    return type.read(shape, std::as_bytes(std::span(dense)));
  }

 private:
  // Uses double, which cannot overflow and is exact up to the size limit of a storage.
  static double compute_last_index(int64_t offset, const Shape& shape, const Shape& strides) {
    auto index = static_cast<double>(offset);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      index += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
    }
    return index;
  }

  const std::string& load_storage(const std::string& key) {
    if (!storages_.contains(key)) {
      storages_.emplace(key, archive_.read_entry("data/" + key, remaining_storage_bytes_));
      remaining_storage_bytes_ -= storages_.at(key).size();
    }
    return storages_.at(key);
  }

  ZipArchive archive_;
  std::string pickle_bytes_;
  pickle::Document document_;
  std::map<std::string, std::string> storages_;
  size_t remaining_storage_bytes_ = kMaxCheckpointBytes;
  size_t remaining_tensor_bytes_ = kMaxCheckpointBytes;
};

// Lists the tensors in nested dicts, sequences and objects, by their paths.
class TensorCollector {
 public:
  explicit TensorCollector(const std::shared_ptr<CheckpointReader>& reader) : reader_(reader) {
    visit_container(reader->get_root(), "", '/', 0);
  }

  WeightIndex take_index() { return std::move(index_); }

 private:
  static constexpr int kMaxDepth = 32;

  // A value can be shared, or contain itself, so each container is visited once.
  void visit_container(const Value& container, const std::string& path, char separator, int depth) {
    if (depth > kMaxDepth || !visited_.insert(&container).second) return;
    const std::vector<Value*>& items = container.items;
    if (container.kind == Kind::sequence) {
      for (size_t i = 0; i < items.size(); ++i)
        visit_entry(std::to_string(i), *items[i], path, '/', depth);
      return;
    }
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const Value& key = *items[i];
      if (key.kind == Kind::text) visit_entry(key.text, *items[i + 1], path, separator, depth);
      if (key.kind == Kind::integer)
        visit_entry(std::to_string(key.number), *items[i + 1], path, separator, depth);
    }
    if (container.state != nullptr) visit_container(*container.state, path, '.', depth + 1);
  }

  void visit_entry(std::string_view key, const Value& value, const std::string& parent_path,
                   char separator, int depth) {
    const Value* call = find_tensor_call(value);
    if (call == nullptr && value.items.empty() && value.state == nullptr) return;
    // A pickled torch.nn.Module keeps its attributes in these three dicts.
    if (key == "_modules" || key == "_parameters" || key == "_buffers")
      return visit_container(value, parent_path, '.', depth + 1);

    const std::string path = (parent_path.empty() ? "" : parent_path + separator).append(key);
    // Two bytes of pickle can repeat a long key, so the size of the pickle does not bound the index
    // size.
    constexpr size_t kMaxIndexBytes = size_t{32} << 20;
    constexpr size_t kBytesPerEntry = 256;
    index_bytes_ += path.size() + kBytesPerEntry;
    if (index_bytes_ > kMaxIndexBytes)
      throw std::runtime_error(
          std::format("the index of tensor names has over {} bytes", kMaxIndexBytes));

    if (call == nullptr) return visit_container(value, path, '/', depth + 1);
    index_.tensors[path] = {
        get_unsigned_list(get_item(*call->arguments, 2)),
        [reader = reader_, call] { return reader->read_tensor(*call->arguments); }};
  }

  std::shared_ptr<CheckpointReader> reader_;
  std::set<const Value*> visited_;
  WeightIndex index_;
  size_t index_bytes_ = 0;
};

}  // namespace

WeightIndex index_torch_checkpoint(std::span<const uint8_t> bytes) {
  WeightIndex index = TensorCollector(std::make_shared<CheckpointReader>(bytes)).take_index();
  if (index.tensors.empty()) {
    throw std::runtime_error(
        "the file holds no state dict; save one with torch.save(model.state_dict(), path)");
  }
  return index;
}

}  // namespace patchcraft
