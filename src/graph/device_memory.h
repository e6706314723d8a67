// Where tensors lie: in the host's memory, or in that of a device.
#pragma once

#include <faltung/tensor.h>

#include "graph/element.h"

namespace faltung {

/// A place in a device's memory. A GPU's buffers are handles, so the offset stays apart.
struct Address {
  void* buffer = nullptr;
  Int offset = 0;

  static Address of(const Tensor& tensor) { return {tensor.data_.get(), tensor.offset_}; }
  Address operator+(Int bytes) const { return {buffer, offset + bytes}; }
  bool operator==(const Address&) const = default;
  /// For devices that use the host's memory.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(buffer) + offset);
  }
};

/// Each one lives as long as the process, so a tensor may outlast every function.
class DeviceMemory {
 public:
  static const DeviceMemory& host();
  static const DeviceMemory& of(const Tensor& tensor) {
    return tensor.memory_ != nullptr ? *tensor.memory_ : host();
  }
  /// That of a device, by its name. A DeviceError if there is no such device.
  static const DeviceMemory& named(const std::string& device);

  virtual ~DeviceMemory() = default;
  virtual std::string name() const = 0;
  /// What the offsets of a kernel's buffers should be multiples of.
  virtual Int alignment() const = 0;
  /// The most bytes in one buffer.
  virtual Int largest_buffer() const = 0;

  /// Uninitialised memory.
  virtual Tensor allocate(DType dtype, const Extents& shape) const = 0;
  // These come after every kernel that was launched before them.
  virtual void upload(const void* from, Address to, Int bytes) const = 0;
  virtual void download(Address from, void* to, Int bytes) const = 0;
  virtual void copy(Address from, Address to, Int bytes) const = 0;

  /// How many tensors share the memory of this one; 0 if that is the caller's.
  static Int sharers(const Tensor& tensor) { return tensor.data_.use_count(); }

  bool holds(const Tensor& tensor) const { return &of(tensor) == this; }
  /// The values in this memory; the tensor itself if they are here.
  Tensor fetch(const Tensor& tensor) const;
  /// A tensor that starts where this buffer of a device does.
  Tensor adopt(std::shared_ptr<void> buffer, DType dtype, Extents shape) const;
};

/// The bytes of such a tensor. A ShapeError if there can be none.
Int checked_bytes(DType dtype, const Extents& shape);

inline Tensor on_host(const Tensor& tensor) { return DeviceMemory::host().fetch(tensor); }

}  // namespace faltung
