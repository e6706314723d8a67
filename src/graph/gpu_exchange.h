// What DLPack needs of a GPU. The GPU layer defines it.
#pragma once

#include "graph/device_memory.h"

namespace faltung {

/// An array in a device's memory that another library owns. Its strides are in elements.
struct ForeignArray {
  Address first;
  DType dtype;
  Extents shape, strides;
  std::shared_ptr<void> owner;
};

/// The array as a tensor of a GPU: in the same memory if it is compact and aligned, and otherwise a
/// copy. It comes after what CUDA's default stream holds now, and `owner` is let go only when the
/// GPU has finished with it.
Tensor borrow_from_gpu(const std::string& device, const ForeignArray& array);

/// Waits until a GPU's tensor is ready for every stream, and holds its memory. Letting go waits for
/// every stream, so that no borrower still uses the memory when it is recycled.
std::shared_ptr<void> lend_from_gpu(const Tensor& tensor);

}  // namespace faltung
