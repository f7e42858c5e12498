// Bounds-checked access to the segments and boxes of image files.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace patchcraft {

// Returns up to `count` bytes of a file from `offset`. Reading on demand makes it cheap to skip a
// segment, however large its declared length is.
using ReadBytes = std::function<std::string(size_t offset, size_t count)>;

// The maximum number of segments, chunks or runs of padding that are examined in one file.
inline constexpr size_t kMaxSegmentCount = 50'000;

ReadBytes make_memory_reader(std::string_view bytes);

// Reads an unsigned integer of `size` bytes. Throws std::out_of_range past the end of `bytes`.
size_t read_uint(std::string_view bytes, size_t offset, size_t size, bool big_endian = true);

// Calls visit(marker, content) for each segment before the first scan.
void for_each_jpeg_segment(const ReadBytes& read,
                           const std::function<void(int, std::string_view)>& visit);

// Splits a sequence of HEIF or JUMBF boxes. A box consists of length, name and content.
std::vector<std::string_view> split_boxes(std::string_view bytes);

// Returns the content of the first box named `name`, or "" if there is none.
std::string_view find_box(std::string_view bytes, std::string_view name);

}  // namespace patchcraft
