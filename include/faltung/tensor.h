// Arrays of data: the arguments and results of compiled functions.
#pragma once

#include <faltung/dtype.h>
#include <faltung/size.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace faltung {
struct Address;
class DeviceMemory;
}  // namespace faltung

namespace FALTUNG_API faltung {

/// A compact row-major array. Copies of a Tensor share its memory; `copy()` makes new memory.
class Tensor {
 public:
  /// Holds nothing, and converts to false.
  Tensor() = default;
  /// Uninitialised memory.
  static Tensor empty(DType dtype, Extents shape);
  /// Memory filled with zeros.
  static Tensor zeros(DType dtype, Extents shape);
  /// A copy of `values`, which must hold exactly the shape's number of elements.
  template <class T>
  static Tensor from(const std::vector<T>& values, Extents shape) {
    Tensor flat = empty(dtype_of<T>(), {std::ssize(values)});
    std::copy(values.begin(), values.end(), flat.mutable_values<T>().begin());
    return flat.reshape(std::move(shape));
  }
  /// A view of the caller's memory, which `owner` keeps alive; with no owner, the caller does.
  /// `data` must be aligned for its type. A view of const memory is read-only.
  static Tensor view(void* data, DType dtype, Extents shape,
                     const std::shared_ptr<const void>& owner = nullptr);
  static Tensor view(const void* data, DType dtype, Extents shape,
                     const std::shared_ptr<const void>& owner = nullptr);
  /// A compact copy of memory at any alignment and with any strides, given in bytes.
  static Tensor from_strided(const void* data, DType dtype, Extents shape, const Extents& strides);

  /// Whether it holds an array.
  explicit operator bool() const { return data_ != nullptr; }
  /// The type of the elements.
  DType dtype() const { return dtype_; }
  /// The sizes of the axes.
  const Extents& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  /// The bytes of all elements.
  std::int64_t bytes() const { return size_ * item_size(dtype_); }
  /// Whether it views memory that may not be written.
  bool read_only() const { return read_only_; }
  /// The device whose memory holds the data.
  std::string device() const;

  /// The first element. This and the next three are an Error unless the device is "cpu".
  const void* data() const {
    if (memory_ != nullptr) refuse_access();
    return data_.get();
  }
  /// The same, for writing. An Error if the tensor is read-only.
  void* mutable_data();
  /// The elements. An Error unless T is the tensor's element type.
  template <class T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(data()), static_cast<std::size_t>(size_)};
  }
  /// The same, for writing.
  template <class T>
  std::span<T> mutable_values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(mutable_data()), static_cast<std::size_t>(size_)};
  }

  /// The same memory under another shape.
  Tensor reshape(Extents shape) const;
  /// A view of the elements from flat position `first` on, as many as `shape` holds.
  Tensor part(std::int64_t first, Extents shape) const;
  /// The same values in new memory of the same device.
  Tensor copy() const;
  /// The values converted as `Expr::astype` does; the tensor itself if it has that type. The
  /// result is on the same device, but the CPU converts.
  Tensor astype(DType dtype) const;
  /// The values in the memory of `device`; the tensor itself if they are there.
  Tensor to(const std::string& device) const;

 private:
  friend struct Address;
  friend class DeviceMemory;
  void expect(DType dtype) const;
  [[noreturn]] void refuse_access() const;

  /// The first element in the host's memory. In a device's, the buffer and an offset in bytes.
  std::shared_ptr<void> data_;
  const DeviceMemory* memory_ = nullptr;
  std::int64_t offset_ = 0;
  Extents shape_;
  std::int64_t size_ = 0;
  DType dtype_ = DType::float32;
  bool read_only_ = false;
};

/// The tensor's type: "float32[1,3,224,224]".
std::string to_string(const Tensor& tensor);

/// An int16 or uint16 tensor as int32, a uint32 or uint64 one as int64, and any other as it is. An
/// Error if a value does not fit.
Tensor widen(const Tensor& value);

}  // namespace FALTUNG_API faltung
