#include "data/image/containers.h"

#include <algorithm>
#include <cstdint>

namespace patchcraft {

ReadBytes make_memory_reader(std::string_view bytes) {
  return [bytes](size_t offset, size_t count) { return std::string(bytes.substr(offset, count)); };
}

size_t read_uint(std::string_view bytes, size_t offset, size_t size, bool big_endian) {
  size_t value = 0;
  for (size_t i = 0; i < size; ++i)
    value = value << 8 | static_cast<uint8_t>(bytes.at(offset + (big_endian ? i : size - 1 - i)));
  return value;
}

void for_each_jpeg_segment(const ReadBytes& read,
                           const std::function<void(int, std::string_view)>& visit) {
  constexpr int kStartOfScan = 0xda;
  for (size_t offset = 2, count = 0; count < kMaxSegmentCount; ++count) {
    const std::string prefix = read(offset, 256);
    const size_t code = read_uint(prefix, 0, 2);
    if (code < 0xff00 || code == 0xffff) {  // Padding.
      offset += std::min(prefix.find('\xff', 1), prefix.size());
      continue;
    }
    if (code % 256 == kStartOfScan) return;
    const size_t length = std::max<size_t>(read_uint(prefix, 2, 2), 2);
    visit(code % 256, read(offset + 4, length - 2));
    offset += 2 + length;
  }
}

std::vector<std::string_view> split_boxes(std::string_view bytes) {
  std::vector<std::string_view> boxes;
  while (bytes.size() >= 8 && read_uint(bytes, 0, 4) >= 8 && boxes.size() < kMaxSegmentCount) {
    boxes.push_back(bytes.substr(0, read_uint(bytes, 0, 4)));
    bytes.remove_prefix(boxes.back().size());
  }
  return boxes;
}

std::string_view find_box(std::string_view bytes, std::string_view name) {
  for (const std::string_view box : split_boxes(bytes)) {
    if (box.substr(4, 4) == name) return box.substr(8);
  }
  return "";
}

}  // namespace patchcraft
