#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace patchcraft {

// Uninitialized bytes, aligned for any vector instruction. A large buffer requests huge pages,
// which reduces its page faults by a factor of 512.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);

  uint8_t* data() { return bytes_.get(); }
  const uint8_t* data() const { return bytes_.get(); }
  size_t size() const { return size_; }

 private:
  struct Deleter {
    void operator()(uint8_t* bytes) const { std::free(bytes); }
  };

  std::unique_ptr<uint8_t, Deleter> bytes_;
  size_t size_ = 0;
};

}  // namespace patchcraft
