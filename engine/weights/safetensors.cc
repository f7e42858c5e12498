// The safetensors format: the header's length in 8 bytes, the header in JSON, then the tensors'
// bytes with no gaps. The header maps each name to {dtype, shape, data_offsets: [begin, end]}, and
// "__metadata__" to a map of strings.

#include <algorithm>
#include <cstring>
#include <format>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/text.h"
#include "engine/weights/stored_json.h"
#include "engine/weights/stored_type.h"
#include "engine/weights/weight_index.h"

namespace patchcraft {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";

struct HeaderEntry {
  std::string name;
  std::string type_name;
  Shape shape;
  size_t begin;
  size_t end;
};

Shape parse_unsigned_list(const Json& list) {
  const auto is_unsigned = [](const Json& item) { return item.is_number_unsigned(); };
  if (!list.is_array() || !std::ranges::all_of(list, is_unsigned)) {
    throw std::runtime_error("shape and data_offsets must be lists of non-negative integers");
  }
  if (list.size() > kMaxStoredRank)
    throw std::runtime_error(std::format("a tensor has over {} axes", kMaxStoredRank));
  return list.get<Shape>();
}

HeaderEntry parse_entry(const std::string& name, const Json& fields) {
  const Shape offsets = parse_unsigned_list(fields.at("data_offsets"));
  if (offsets.size() != 2)
    throw std::runtime_error(std::format("data_offsets of {:?} must have two elements", name));
  return {name, fields.at("dtype").get<std::string>(), parse_unsigned_list(fields.at("shape")),
          static_cast<size_t>(offsets[0]), static_cast<size_t>(offsets[1])};
}

WeightIndex parse_header(std::span<const uint8_t> header, std::span<const std::byte> data) {
  const Json json = parse_stored_json(as_text(header));
  if (!json.is_object()) throw std::runtime_error("the header is not a JSON object");
  WeightIndex index;
  std::vector<HeaderEntry> entries;
  for (const auto& [name, fields] : json.items()) {
    if (name != kMetadataKey) {
      entries.push_back(parse_entry(name, fields));
    } else if (!fields.is_null()) {
      fields.get_to(index.metadata);
    }
  }
  std::ranges::sort(entries, [](const HeaderEntry& a, const HeaderEntry& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  size_t data_offset = 0;
  for (const HeaderEntry& entry : entries) {
    // An unsupported type is an error only when the tensor is loaded.
    const StoredType* type = find_stored_type(entry.type_name);
    const size_t byte_count = entry.end - entry.begin;
    if (entry.begin != data_offset || entry.end < entry.begin ||
        (type != nullptr && byte_count != count_elements(entry.shape) * type->element_size)) {
      throw std::runtime_error(std::format(
          "data_offsets of {:?} do not match its shape and the adjacent tensors", entry.name));
    }
    if (entry.end > data.size()) throw std::runtime_error("the file is truncated");
    index.tensors[entry.name] = {entry.shape,
                                 [entry, bytes = data.subspan(data_offset, byte_count)] {
                                   return get_stored_type(entry.type_name).read(entry.shape, bytes);
                                 }};
    data_offset += byte_count;
  }
  if (data_offset != data.size()) throw std::runtime_error("there are bytes after the last tensor");
  return index;
}

}  // namespace

WeightIndex index_safetensors(std::span<const uint8_t> bytes) {
  uint64_t header_size = 0;
  if (bytes.size() < 8) throw std::runtime_error("the file is truncated");
  std::memcpy(&header_size, bytes.data(), 8);
  if (header_size > kMaxWeightHeaderBytes) {
    throw std::runtime_error(std::format("the header has {} bytes; the limit is {}", header_size,
                                         kMaxWeightHeaderBytes));
  }
  if (header_size > bytes.size() - 8) throw std::runtime_error("the file is truncated");
  try {
    return parse_header(bytes.subspan(8, header_size),
                        std::as_bytes(bytes.subspan(8 + header_size)));
  } catch (const Json::exception& error) {
    throw std::runtime_error(
        std::format("the header is damaged: {}", escape_for_terminal(error.what())));
  }
}

WeightFile parse_safetensors(std::span<const uint8_t> bytes) {
  return index_safetensors(bytes).load_all();
}

std::string serialize_safetensors(const WeightFile& file) {
  Json header = Json::object();
  if (!file.metadata.empty()) header[kMetadataKey] = file.metadata;
  NamedTensors tensors = file.tensors;
  for (auto& [name, tensor] : tensors) tensor = tensor.to(Device::cpu);
  std::string data;
  for (const size_t element_size : {8, 4, 1}) {  // Widest first, so that every tensor is aligned.
    for (const auto& [name, tensor] : tensors) {
      if (get_element_size(tensor.dtype()) != element_size) continue;
      const std::span<const std::byte> bytes = tensor.bytes();
      header[name] = {{"dtype", get_stored_type(tensor.dtype()).safetensors_name},
                      {"shape", tensor.shape()},
                      {"data_offsets", {data.size(), data.size() + bytes.size()}}};
      data.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }
  std::string header_text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  header_text.resize((header_text.size() + 7) / 8 * 8, ' ');
  const uint64_t header_size = header_text.size();
  return std::string(reinterpret_cast<const char*>(&header_size), 8) + header_text + data;
}

}  // namespace patchcraft
