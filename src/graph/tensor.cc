#include <faltung/tensor.h>

#include <cstring>

#include "graph/check.h"
#include "graph/device_memory.h"
#include "graph/host_limits.h"
#include "graph/indexing.h"

namespace faltung {
namespace {

// A cache line, so that no vector load straddles two.
constexpr Int kAlignment = 64;

Int checked_count(const Extents& shape, DType dtype) {
  if (std::ranges::any_of(shape, [](Int size) { return size < 0; })) {
    fail<ShapeError>("a tensor cannot have the shape {}", shape);
  }
  // Strides must fit too, so a zero beside huge sizes does not excuse them.
  Int bytes = 2 * item_size(dtype);
  for (const Int size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<Int>(size, 1), &bytes)) {
      fail<ShapeError>("{}{} is too large to address", dtype, shape);
    }
  }
  return product(shape);
}

}  // namespace

Int checked_bytes(DType dtype, const Extents& shape) {
  return checked_count(shape, dtype) * item_size(dtype);
}

Tensor Tensor::empty(DType dtype, Extents shape) {
  const Int bytes = checked_bytes(dtype, shape);
  // malloc with our own rounding: glibc's aligned_alloc bypasses its fast per-thread cache.
  const std::shared_ptr<void> block = allocate_on_host(bytes + kAlignment);
  if (!block) fail("out of memory: {}{} needs {} bytes", dtype, shape, bytes);
  void* start = block.get();
  std::size_t space = bytes + kAlignment;
  return view(std::align(kAlignment, bytes, start, space), dtype, std::move(shape), block);
}

Tensor Tensor::zeros(DType dtype, Extents shape) {
  Tensor result = empty(dtype, std::move(shape));
  std::memset(result.mutable_data(), 0, result.bytes());
  return result;
}

Tensor Tensor::view(void* data, DType dtype, Extents shape,
                    const std::shared_ptr<const void>& owner) {
  Tensor result;
  result.size_ = checked_count(shape, dtype);
  if (data == nullptr) {
    if (result.size_ == 0) return empty(dtype, std::move(shape));
    fail("a tensor of {}{} cannot view a null pointer", dtype, shape);
  }
  if (reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) != 0) {
    fail("the memory is not aligned for {}; Tensor::from_strided copies it", dtype);
  }
  result.data_ = std::shared_ptr<void>(owner, data);
  result.dtype_ = dtype;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::view(const void* data, DType dtype, Extents shape,
                    const std::shared_ptr<const void>& owner) {
  Tensor result = view(const_cast<void*>(data), dtype, std::move(shape), owner);
  result.read_only_ = true;
  return result;
}

Tensor Tensor::from_strided(const void* data, DType dtype, Extents shape, const Extents& strides) {
  if (strides.size() != shape.size()) {
    fail<ShapeError>("the strides {} do not match the shape {}", strides, shape);
  }
  Tensor result = empty(dtype, shape);
  if (result.size() == 0) return result;
  const Int length = shape.empty() ? 1 : shape.back();
  const Int step = shape.empty() ? 0 : strides.back();
  if (!shape.empty()) shape.pop_back();
  with_element(dtype, [&]<class T>(T) {
    T* out = result.mutable_values<T>().data();
    for_each_index(shape, [&](const Extents& index) {
      const std::byte* row = static_cast<const std::byte*>(data) + dot(index, strides);
      for (Int i = 0; i < length; ++i) std::memcpy(out++, row + i * step, sizeof(T));
    });
  });
  return result;
}

void* Tensor::mutable_data() {
  if (read_only_) fail("this {} tensor is read-only; write to a copy of it", *this);
  return const_cast<void*>(data());
}

void Tensor::refuse_access() const {
  fail("this {} tensor is on {}; copy it with to(\"cpu\") first", *this, device());
}

std::string Tensor::device() const { return DeviceMemory::of(*this).name(); }

Tensor Tensor::to(const std::string& device) const {
  return DeviceMemory::named(device).fetch(*this);
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) fail("the tensor holds {}, not {}", dtype_, dtype);
}

Tensor Tensor::reshape(Extents shape) const {
  if (checked_count(shape, dtype_) != size_) {
    fail<ShapeError>("{} elements do not make the shape {}", size_, shape);
  }
  return part(0, std::move(shape));
}

Tensor Tensor::part(Int first, Extents shape) const {
  Tensor result;
  result.size_ = checked_count(shape, dtype_);
  if (first < 0 || first > size_ - result.size_) {
    fail<ShapeError>("{} has no part of shape {} at element {}", *this, shape, first);
  }
  const Int skipped = first * item_size(dtype_);
  if (memory_ == nullptr) {
    result.data_ = {data_, static_cast<std::byte*>(data_.get()) + skipped};
  } else {
    result.data_ = data_;
    result.memory_ = memory_;
    result.offset_ = offset_ + skipped;
  }
  result.shape_ = std::move(shape);
  result.dtype_ = dtype_;
  result.read_only_ = read_only_;
  return result;
}

Tensor Tensor::copy() const {
  if (!*this) fail("the tensor holds nothing");
  const DeviceMemory& memory = DeviceMemory::of(*this);
  Tensor result = memory.allocate(dtype_, shape_);
  memory.copy(Address::of(*this), Address::of(result), bytes());
  return result;
}

Tensor Tensor::astype(DType dtype) const {
  if (!*this) fail("the tensor holds nothing");
  if (dtype == dtype_) return *this;
  Tensor result = empty(dtype, shape_);
  convert(on_host(*this).data(), dtype_, result.mutable_data(), dtype, size_);
  return DeviceMemory::of(*this).fetch(result);
}

std::string to_string(const Tensor& tensor) { return text("{}{}", tensor.dtype(), tensor.shape()); }

}  // namespace faltung
