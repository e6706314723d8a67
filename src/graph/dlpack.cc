#include <dlpack/dlpack.h>
#include <faltung/dlpack.h>

#include "graph/check.h"
#include "graph/gpu_exchange.h"
#include "graph/indexing.h"

namespace faltung {
namespace {

DLDataType to_dl(DType dtype) {
  return {static_cast<std::uint8_t>(type_info(dtype).kind),
          static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

DType from_dl(DLDataType type) {
  for (const ElementType& each : kElementTypes) {
    const DLDataType ours = to_dl(each.dtype);
    if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1) return each.dtype;
  }
  fail("from_dlpack: no element type has code {}, {} bits and {} lanes", type.code, type.bits,
       type.lanes);
}

/// A GPU's buffers are aligned, and only the offset in an address tells otherwise.
Address cuda_address(std::byte* data) {
  constexpr std::uintptr_t kAlignment = 256;
  const auto offset = static_cast<Int>(reinterpret_cast<std::uintptr_t>(data) % kAlignment);
  return {data - offset, offset};
}

DLDevice shared_device(const Tensor& tensor) {
  const std::string name = tensor.device();
  if (name == "cpu") return {kDLCPU, 0};
  if (name == "cuda") return {kDLCUDA, 0};
  if (name.starts_with("cuda:")) return {kDLCUDA, std::stoi(name.substr(name.find(':') + 1))};
  fail<DeviceError>(
      "to_dlpack: this tensor is on {}, whose memory cannot be shared; copy it with to(\"cpu\")",
      name);
}

struct Export {
  Tensor tensor;
  std::shared_ptr<void> loan;
  Extents shape, strides;
  DLManagedTensor managed;
};

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail("from_dlpack: the pointer is null");
  const std::shared_ptr<DLManagedTensor> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  const DLTensor& dl = managed->dl_tensor;
  const bool on_cuda = dl.device.device_type == kDLCUDA;
  if (!on_cuda && dl.device.device_type != kDLCPU && dl.device.device_type != kDLCUDAHost) {
    fail<DeviceError>("from_dlpack: the data is on DLPack device type {}, not on the CPU or CUDA",
                      static_cast<int>(dl.device.device_type));
  }
  if (dl.ndim < 0 || (dl.ndim > 0 && dl.shape == nullptr))
    fail<ShapeError>("from_dlpack: the tensor has no shape");
  const DType dtype = from_dl(dl.dtype);
  const Extents shape(dl.shape, dl.shape + dl.ndim);
  const bool is_empty = contains(shape, 0);
  if (is_empty && !on_cuda) return Tensor::empty(dtype, shape);
  if (!is_empty && dl.data == nullptr) fail("from_dlpack: the data pointer is null");

  std::byte* data = static_cast<std::byte*>(dl.data) + dl.byte_offset;
  if (on_cuda) {
    const Extents strides =
        dl.strides != nullptr ? Extents(dl.strides, dl.strides + dl.ndim) : compact_strides(shape);
    return in_context("from_dlpack", [&] {
      return borrow_from_gpu(text("cuda:{}", dl.device.device_id),
                             {cuda_address(data), dtype, shape, strides, owner});
    });
  }
  bool shareable = reinterpret_cast<std::uintptr_t>(data) % item_size(dtype) == 0;
  Extents strides = compact_strides(shape);
  for (int axis = 0; axis < dl.ndim; ++axis) {
    const Int given = dl.strides != nullptr ? dl.strides[axis] : strides[axis];
    shareable &= shape[axis] == 1 || given == strides[axis];
    strides[axis] = given * item_size(dtype);
  }
  return shareable ? Tensor::view(static_cast<void*>(data), dtype, shape, owner)
                   : Tensor::from_strided(data, dtype, shape, strides);
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  if (!tensor) fail("to_dlpack: the tensor holds nothing");
  const DLDevice device = shared_device(tensor);
  auto held = std::make_unique<Export>(
      Export{tensor.read_only() ? tensor.copy() : tensor,
             device.device_type == kDLCUDA ? lend_from_gpu(tensor) : nullptr,
             tensor.shape(),
             compact_strides(tensor.shape()),
             {}});
  held->strides.reserve(1);  // so that a scalar's strides are not null either
  held->managed = {
      .dl_tensor = {.data = Address::of(held->tensor).as<void>(),
                    .device = device,
                    .ndim = static_cast<int>(held->shape.size()),
                    .dtype = to_dl(tensor.dtype()),
                    .shape = held->shape.data(),
                    .strides = held->strides.data(),
                    .byte_offset = 0},
      .manager_ctx = held.get(),
      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return &held.release()->managed;
}

}  // namespace faltung
