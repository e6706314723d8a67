#include "graph/device_memory.h"

#include <cstring>

namespace faltung {
namespace {

class HostMemory final : public DeviceMemory {
 public:
  std::string name() const override { return "cpu"; }
  Int alignment() const override { return 64; }
  Int largest_buffer() const override { return std::numeric_limits<Int>::max(); }

  Tensor allocate(DType dtype, const Extents& shape) const override {
    return Tensor::empty(dtype, shape);
  }
  void upload(const void* from, Address to, Int bytes) const override {
    std::memcpy(to.as<void>(), from, bytes);
  }
  void download(Address from, void* to, Int bytes) const override {
    std::memcpy(to, from.as<void>(), bytes);
  }
  void copy(Address from, Address to, Int bytes) const override {
    download(from, to.as<void>(), bytes);
  }
};

}  // namespace

const DeviceMemory& DeviceMemory::host() {
  static const auto* const memory = new HostMemory;
  return *memory;
}

Tensor DeviceMemory::fetch(const Tensor& tensor) const {
  if (!tensor || holds(tensor)) return tensor;
  Tensor result = allocate(tensor.dtype(), tensor.shape());
  if (this == &host()) {
    of(tensor).download(Address::of(tensor), result.mutable_data(), tensor.bytes());
  } else {
    upload(on_host(tensor).data(), Address::of(result), tensor.bytes());
  }
  return result;
}

Tensor DeviceMemory::adopt(std::shared_ptr<void> buffer, DType dtype, Extents shape) const {
  Tensor result;
  result.size_ = checked_bytes(dtype, shape) / item_size(dtype);
  result.data_ = std::move(buffer);
  result.memory_ = this;
  result.shape_ = std::move(shape);
  result.dtype_ = dtype;
  return result;
}

}  // namespace faltung
