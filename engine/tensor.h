// A contiguous, row-major array on one device. Images are [batch, height, width, channels].
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "engine/device.h"

namespace patchcraft {

// The element type. bf16 is supported only on a GPU.
enum class DType { u8, i64, f32, f64, bf16 };

size_t get_element_size(DType dtype);
const char* get_dtype_name(DType dtype);

template <typename T>
constexpr DType get_dtype() {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::u8;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::i64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::f64;
  } else {
    static_assert(std::is_same_v<T, kernels::BFloat16>);
    return DType::bf16;
  }
}

// The length of each axis. A scalar has the shape {}.
using Shape = std::vector<int64_t>;

// Throws if a length is negative or the product exceeds 2^48.
int64_t count_elements(const Shape& shape);

// Formats a shape as "[2, 3]".
std::string to_string(const Shape& shape);

// A reference-counted handle: copies share their storage. An op may return its input or a view of
// it, as dropout and flatten do. Ops do not modify their arguments, except that batch_norm updates
// its running statistics in training.
class Tensor {
 public:
  // An undefined tensor, without storage. It represents an absent argument, such as a bias.
  Tensor() = default;

  static Tensor uninitialized(Shape shape, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor full(Shape shape, double value, DType dtype = DType::f32,
                     Device device = Device::cpu);

  // These copy their data into a new tensor on the CPU.
  static Tensor from_bytes(Shape shape, DType dtype, std::span<const std::byte> bytes);
  template <typename T>
  static Tensor from(const Shape& shape, const std::vector<T>& values) {
    return from_bytes(shape, get_dtype<T>(), std::as_bytes(std::span(values)));
  }

  bool defined() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return count_elements(shape_); }  // PyTorch's numel().
  DType dtype() const { return dtype_; }
  Device device() const;

  // Element access. These throw unless the tensor is on the CPU and T matches dtype().
  std::span<const std::byte> bytes() const;
  std::span<std::byte> mutable_bytes();
  template <typename T>
  std::span<const T> values() const {
    return {data<T>(Device::cpu), static_cast<size_t>(size())};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {mutable_data<T>(Device::cpu), static_cast<size_t>(size())};
  }

  // Pointers for the kernels of `device`. These throw unless the tensor is on that device and T is
  // void or matches dtype().
  template <typename T = void>
  const T* data(Device device) const {
    if constexpr (!std::is_void_v<T>) check_dtype(get_dtype<T>());
    return static_cast<const T*>(get_address(device));
  }
  template <typename T = void>
  T* mutable_data(Device device) {
    if constexpr (!std::is_void_v<T>) check_dtype(get_dtype<T>());
    return static_cast<T*>(get_mutable_address(device));
  }

  // Identifies the storage and its contents: the version is unique per storage, is shared by copies
  // and reshaped views, and changes with each call of a mutable_ accessor. It is the key for Tape
  // and for the caches of weights that are rearranged for the fused kernels.
  uint64_t version() const;

  // Returns a converted copy on the same device, also if `dtype` is unchanged. Neither overload of
  // to() records a backward function; ops::cast does.
  Tensor to(DType dtype) const;

  // Returns *this if it is undefined or already on `device`, and otherwise a copy. Copying from a
  // GPU waits for its pending kernels, and converts bf16 to f32.
  Tensor to(Device device) const;

  // Returns a view of the same storage, so gradients flow through it.
  Tensor reshaped(Shape shape) const;

 private:
  struct Storage;

  Storage& get_storage() const;
  void* get_address(Device device) const;
  void* get_mutable_address(Device device);
  void check_dtype(DType dtype) const;

  Shape shape_;
  DType dtype_ = DType::f32;
  std::shared_ptr<Storage> storage_;
};

using NamedTensors = std::map<std::string, Tensor>;

// Returns an uninitialized tensor with the dtype and the device of `prototype`.
inline Tensor allocate_like(const Tensor& prototype, const Shape& shape) {
  return Tensor::uninitialized(shape, prototype.dtype(), prototype.device());
}
inline Tensor allocate_like(const Tensor& prototype) {
  return allocate_like(prototype, prototype.shape());
}

// Copies the elements from any device.
std::vector<double> to_vector(const Tensor& tensor);

// Returns false if any element is NaN or infinite.
bool all_finite(const Tensor& tensor);

}  // namespace patchcraft
