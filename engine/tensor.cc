#include "engine/tensor.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <format>
#include <stdexcept>
#include <utility>

namespace patchcraft {
namespace {

using kernels::BFloat16;

// Calls body(T{}), where T is the C++ type of `dtype`.
template <typename Body>
auto visit_dtype(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::u8:
      return body(uint8_t{});
    case DType::i64:
      return body(int64_t{});
    case DType::f32:
      return body(float{});
    case DType::f64:
      return body(double{});
    default:
      throw std::invalid_argument("bf16 is supported only on the GPU");
  }
}

// Calls body(std::span<const T>) on the elements of a tensor on the CPU.
template <typename Body>
auto visit_values(const Tensor& tensor, const Body& body) {
  return visit_dtype(tensor.dtype(), [&]<typename T>(T) { return body(tensor.values<T>()); });
}

uint64_t generate_version() {
  static std::atomic<uint64_t> counter = 0;
  return ++counter;
}

}  // namespace

size_t get_element_size(DType dtype) {
  if (dtype == DType::bf16) return sizeof(BFloat16);
  return visit_dtype(dtype, [](auto value) { return sizeof(value); });
}

const char* get_dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"u8", "i64", "f32", "f64", "bf16"};
  return kNames[std::to_underlying(dtype)];
}

int64_t count_elements(const Shape& shape) {
  constexpr int64_t kMaxElementCount = int64_t{1} << 48;  // The byte count cannot overflow either.
  int64_t count = 1;
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(count, length, &count) || count > kMaxElementCount) {
      throw std::invalid_argument(
          std::format("invalid shape {}: a length is negative or the size exceeds 2^48", shape));
    }
  }
  return count;
}

std::string to_string(const Shape& shape) {
  return std::format("{}", shape);
}

struct Tensor::Storage {
  std::shared_ptr<std::byte> memory;
  size_t byte_count;
  Device device;
  uint64_t version = generate_version();
};

Tensor Tensor::uninitialized(Shape shape, DType dtype, Device device) {
  const size_t byte_count = count_elements(shape) * get_element_size(dtype);
  Tensor tensor;
  tensor.shape_ = std::move(shape);
  tensor.dtype_ = dtype;
  tensor.storage_ = std::make_shared<Storage>(
      Storage{get_device_runtime(device).allocate(byte_count), byte_count, device});
  return tensor;
}

Tensor Tensor::full(Shape shape, double value, DType dtype, Device device) {
  if (device != Device::cpu && (dtype == DType::f32 || dtype == DType::bf16)) {
    Tensor tensor = uninitialized(std::move(shape), DType::f32, device);
    get_device_runtime(device).fill(tensor.size(), value, tensor.mutable_data<float>(device));
    return dtype == DType::f32 ? tensor : tensor.to(dtype);
  }
  Tensor tensor = uninitialized(std::move(shape), dtype);
  visit_dtype(dtype, [&]<typename T>(T) {
    std::ranges::fill(tensor.mutable_values<T>(), static_cast<T>(value));
  });
  return tensor.to(device);
}

Tensor Tensor::from_bytes(Shape shape, DType dtype, std::span<const std::byte> bytes) {
  const size_t byte_count = count_elements(shape) * get_element_size(dtype);
  if (bytes.size() != byte_count) {
    throw std::invalid_argument(std::format("expected {} bytes for a tensor of {} {}, got {}",
                                            byte_count, get_dtype_name(dtype), shape,
                                            bytes.size()));
  }
  Tensor tensor = uninitialized(std::move(shape), dtype);
  std::ranges::copy(bytes, tensor.mutable_bytes().begin());
  return tensor;
}

Device Tensor::device() const {
  return get_storage().device;
}

std::span<const std::byte> Tensor::bytes() const {
  return {static_cast<const std::byte*>(data(Device::cpu)), get_storage().byte_count};
}

std::span<std::byte> Tensor::mutable_bytes() {
  return {static_cast<std::byte*>(mutable_data(Device::cpu)), get_storage().byte_count};
}

uint64_t Tensor::version() const {
  return get_storage().version;
}

Tensor Tensor::to(DType dtype) const {
  const Device device = this->device();
  const kernels::DeviceRuntime& runtime = get_device_runtime(device);
  Tensor result = uninitialized(shape_, dtype, device);
  if (dtype == dtype_) {
    runtime.copy(result.mutable_data(device), data(device), get_storage().byte_count);
  } else if (device == Device::cpu) {
    visit_dtype(dtype, [&]<typename T>(T) {
      const std::span<T> output = result.mutable_values<T>();
      visit_values(*this, [&](auto input) { std::ranges::copy(input, output.begin()); });
    });
  } else if (dtype_ == DType::f32 && dtype == DType::bf16) {
    runtime.convert_to_bf16(size(), data<float>(device), result.mutable_data<BFloat16>(device));
  } else if (dtype_ == DType::bf16 && dtype == DType::f32) {
    runtime.convert_to_f32(size(), data<BFloat16>(device), result.mutable_data<float>(device));
  } else {
    throw std::invalid_argument(std::format("conversion from {} to {} is not implemented on {}",
                                            get_dtype_name(dtype_), get_dtype_name(dtype),
                                            to_string(device)));
  }
  return result;
}

Tensor Tensor::to(Device device) const {
  if (!defined() || device == this->device()) return *this;
  if (dtype_ == DType::bf16) return to(DType::f32).to(device);
  Tensor result = uninitialized(shape_, dtype_, device);
  const auto transfer = device == Device::cpu ? get_device_runtime(this->device()).download
                                              : get_device_runtime(device).upload;
  transfer(result.mutable_data(device), data(this->device()), get_storage().byte_count);
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (count_elements(shape) != size())
    throw std::invalid_argument(std::format("cannot reshape {} to {}", shape_, shape));
  Tensor view = *this;
  view.shape_ = std::move(shape);
  return view;
}

Tensor::Storage& Tensor::get_storage() const {
  if (!defined()) throw std::invalid_argument("the tensor is undefined");
  return *storage_;
}

void* Tensor::get_address(Device device) const {
  if (device != this->device()) {
    throw std::invalid_argument(std::format("expected a tensor on {}, got one on {}",
                                            to_string(device), to_string(this->device())));
  }
  return storage_->memory.get();
}

void* Tensor::get_mutable_address(Device device) {
  void* address = get_address(device);
  storage_->version = generate_version();
  return address;
}

void Tensor::check_dtype(DType dtype) const {
  if (dtype != dtype_) {
    throw std::invalid_argument(std::format("expected a tensor of {}, got one of {}",
                                            get_dtype_name(dtype), get_dtype_name(dtype_)));
  }
}

std::vector<double> to_vector(const Tensor& tensor) {
  return visit_values(tensor.to(Device::cpu), [](auto values) {
    return std::vector<double>(values.begin(), values.end());
  });
}

bool all_finite(const Tensor& tensor) {
  return visit_values(tensor.to(Device::cpu), [](auto values) {
    return std::ranges::all_of(values, [](auto value) { return std::isfinite(value); });
  });
}

}  // namespace patchcraft
