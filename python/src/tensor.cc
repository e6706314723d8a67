// Tensor, and the passage of arrays between Python and C++.
#include <dlpack/dlpack.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>

#include "bind.h"
#include "graph/element_types.h"

namespace faltung::python {
namespace {

/// A hold on an object's memory, which any thread may let go of.
class Buffer {
 public:
  explicit Buffer(nb::handle value) {
    if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_RECORDS_RO) != 0) PyErr_Clear();
  }
  ~Buffer() {
    const nb::gil_scoped_acquire lock;
    PyBuffer_Release(&view);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  /// The element type, if there is a buffer and it holds one of ours in this machine's byte order.
  std::optional<DType> dtype() const {
    if (view.obj == nullptr || view.format == nullptr) return {};
    const std::string_view format = view.format + (view.format[0] == '=' ? 1 : 0);
    if (format.size() != 1) return {};
    // The kinds of NumPy's codes, and the letters that the buffer protocol has for each.
    for (const auto& [kind, letters] : {std::pair<char, std::string_view>('f', "efd"),
                                        {'i', "bhilq"},
                                        {'u', "BHILQ"},
                                        {'b', "?"}}) {
      const ElementType* type = find_type(&ElementType::numpy, text("{}{}", kind, view.itemsize));
      if (type != nullptr && letters.find(format[0]) != std::string_view::npos) return type->dtype;
    }
    return {};
  }

  Py_buffer view{};
};

/// The object's buffer as a tensor: a view if it is compact and aligned, else a copy.
std::optional<Tensor> from_buffer(nb::handle value) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) return {};
  const auto buffer = std::make_shared<const Buffer>(value);
  const std::optional<DType> dtype = buffer->dtype();
  if (!dtype) return {};
  const Py_buffer& view = buffer->view;
  const void* data = view.buf;
  Extents shape(view.shape, view.shape + view.ndim);
  if (PyBuffer_IsContiguous(&view, 'C') != 0 &&
      reinterpret_cast<std::uintptr_t>(data) % view.itemsize == 0) {
    return view.readonly != 0 ? Tensor::view(data, *dtype, std::move(shape), buffer)
                              : Tensor::view(view.buf, *dtype, std::move(shape), buffer);
  }
  return Tensor::from_strided(data, *dtype, std::move(shape),
                              {view.strides, view.strides + view.ndim});
}

/// The narrowest of our element types that holds the array's values.
std::string holding_type(nb::handle array) {
  const nb::object dtype = array.attr("dtype");
  const auto name = load<std::string>(dtype.attr("name"));
  const ElementType* own = find_type(&ElementType::name, name);
  if (own != nullptr && !own->numpy.empty()) return name;
  for (const char* type : {"bool", "int8", "uint8", "int32", "int64", "float16", "float32"}) {
    if (load<bool>(numpy().attr("can_cast")(dtype, type))) return type;
  }
  if (load<std::string>(dtype.attr("kind")) == "f") return "float64";
  throw nb::type_error(
      nb::str("expected real numbers, but got data of type {}").format(dtype).c_str());
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  return {static_cast<std::uint8_t>(type_info(dtype).kind),
          static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

template <class Framework, class... Access>
nb::object to_array(const Tensor& tensor, DType seen_as) {
  static_assert(sizeof(std::size_t) == sizeof(std::int64_t));
  const nb::object owner = nb::cast(TensorObject{tensor});
  return nb::cast(
      nb::ndarray<Framework, Access...>(const_cast<void*>(tensor.data()), tensor.shape().size(),
                                        reinterpret_cast<const std::size_t*>(tensor.shape().data()),
                                        owner, nullptr, dlpack_type(seen_as)));
}

/// An array of NumPy's or of nanobind's own that shares the tensor's memory.
template <class Framework>
nb::object share(const Tensor& tensor, DType seen_as) {
  return tensor.read_only() ? to_array<Framework, nb::ro>(tensor, seen_as)
                            : to_array<Framework>(tensor, seen_as);
}

/// DLPack's type and number of a device.
Extents dlpack_device(const Tensor& tensor) {
  const std::string name = tensor.device();
  const std::size_t colon = name.find(':');
  const DLDeviceType type = name == "cpu" ? kDLCPU : name.starts_with("cuda") ? kDLCUDA : kDLOpenCL;
  return {type, colon == std::string::npos ? 0 : std::stoi(name.substr(colon + 1))};
}

bool is_on_cuda(nb::handle value) {
  return nb::hasattr(value, "__dlpack_device__") &&
         nb::int_(value.attr("__dlpack_device__")()[0]).equal(nb::int_(int{kDLCUDA}));
}

nb::object to_capsule(const Tensor& tensor) {
  return nb::steal(PyCapsule_New(to_dlpack(tensor), "dltensor", [](PyObject* capsule) {
    // A consumer renames it, and then calls the deleter itself.
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    managed->deleter(managed);
  }));
}

/// The tensor is ready for every stream, so the consumer's does not matter.
nb::object export_from_gpu(const Tensor& tensor, nb::handle dl_device, std::optional<bool> copy) {
  const Extents own = dlpack_device(tensor);
  if (own[0] == kDLCUDA && (dl_device.is_none() || dl_device.equal(nb::make_tuple(own[0], own[1]))))
    return to_capsule(copy == true ? tensor.copy() : tensor);
  throw nb::buffer_error(
      nb::str("__dlpack__: this tensor is on {}, and cannot be shared {}; copy it with to(\"cpu\")")
          .format(tensor.device(), dl_device.is_none() ? "from there" : "with that dl_device")
          .c_str());
}

TensorObject import_dlpack(nb::handle value) {
  if (PyCapsule_IsValid(value.ptr(), "used_dltensor") != 0) {
    throw Error("from_dlpack: the capsule has been consumed already");
  }
  if (PyCapsule_IsValid(value.ptr(), "dltensor") != 0) {
    void* managed = PyCapsule_GetPointer(value.ptr(), "dltensor");
    PyCapsule_SetName(value.ptr(), "used_dltensor");
    return {from_dlpack(static_cast<DLManagedTensor*>(managed))};
  }
  if (!nb::hasattr(value, "__dlpack__")) refuse(value, "an object with __dlpack__");
  return {load<Tensor>(value)};
}

nb::object export_dlpack(const TensorObject& self, nb::handle stream,
                         const std::optional<Extents>& max_version, nb::handle dl_device,
                         std::optional<bool> copy) {
  if (self.tensor.device() != "cpu") {
    if (copy == false || !dl_device.equal(nb::make_tuple(int{kDLCPU}, 0)))
      return export_from_gpu(self.tensor, dl_device, copy);
    return export_dlpack({self.tensor.to("cpu")}, nb::none(), max_version, dl_device, {});
  }
  if (!stream.is_none()) throw nb::value_error("__dlpack__: the CPU has no streams; pass None");
  // Before DLPack 1 there is no flag that tells the consumer not to write.
  const bool flagged = max_version && !max_version->empty() && max_version->front() >= 1;
  const bool exposed = self.tensor.read_only() && !flagged;
  if (exposed && copy == false) {
    throw nb::buffer_error("__dlpack__: sharing read-only data takes a max_version of 1 or later");
  }
  return share<nb::array_api>(copy.value_or(exposed) ? self.tensor.copy() : self.tensor,
                              self.tensor.dtype())
      .attr("__dlpack__")("max_version"_a = max_version, "dl_device"_a = dl_device);
}

}  // namespace

bool is_array(nb::handle value) {
  return PyObject_CheckBuffer(value.ptr()) != 0 || nb::isinstance<TensorObject>(value) ||
         nb::hasattr(value, "__dlpack__");
}

Tensor load_data(nb::handle value, std::optional<DType> dtype) {
  if (dtype && !is_array(value))
    return load_in_own_type(numpy().attr("asarray")(value, *dtype)).astype(*dtype);
  if (dtype) return load_in_own_type(value).astype(*dtype);
  const auto tensor = load<Tensor>(value);
  const bool is_plain_float = tensor.dtype() == DType::float64 && !is_array(value);
  return tensor.astype(is_plain_float ? DType::float32 : tensor.dtype());
}

Tensor Convert<Tensor>::load(nb::handle value) {
  const Tensor tensor = load_in_own_type(value);
  return nb::isinstance<TensorObject>(value) || tensor.device() != "cpu" ? tensor : widen(tensor);
}

Tensor load_in_own_type(nb::handle value) {
  if (std::optional<Tensor> tensor = from_buffer(value)) return std::move(*tensor);
  if (nb::isinstance<TensorObject>(value)) return nb::cast<const TensorObject&>(value).tensor;
  if (value.is_none()) refuse(value, "an array or a number");
  const bool dlpack = PyObject_CheckBuffer(value.ptr()) == 0 && nb::hasattr(value, "__dlpack__");
  // Stream 1 is CUDA's default one, which the producer then makes wait for its own.
  if (dlpack && is_on_cuda(value))
    return import_dlpack(value.attr("__dlpack__")("stream"_a = 1)).tensor;
  // NumPy cannot take bfloat16 through DLPack.
  if (dlpack &&
      load<std::string>(nb::str(nb::getattr(value, "dtype", nb::none()))).ends_with("bfloat16"))
    return import_dlpack(value.attr("__dlpack__")()).tensor;
  const nb::object array = numpy().attr(dlpack ? "from_dlpack" : "asarray")(value);
  if (std::optional<Tensor> tensor = from_buffer(array)) return std::move(*tensor);
  return load_in_own_type(array.attr("astype")(holding_type(array)));
}

nb::object Convert<Tensor>::dump(const Tensor& tensor) {
  if (tensor.dtype() != DType::bfloat16) return share<nb::numpy>(tensor, tensor.dtype());
  return share<nb::numpy>(tensor, DType::uint16).attr("view")(tensor.dtype());
}

void bind_tensor(nb::module_& m) {
  using Self = const TensorObject&;
  const auto on_host = [](Self self) { return self.tensor.to("cpu"); };
  nb::class_<TensorObject>(m, "Tensor", "A compact row-major array in the memory of a device.")
      .def(
          "__init__",
          [](TensorObject* self, nb::handle data, std::optional<DType> dtype) {
            new (self) TensorObject{load_data(data, dtype).copy()};
          },
          "data"_a, "dtype"_a = nb::none(), "A copy of an array, a list or a number.")
      .def_prop_ro(
          "shape", [](Self self) { return self.tensor.shape(); }, doc("Tensor.shape"))
      .def_prop_ro(
          "dtype", [](Self self) { return self.tensor.dtype(); }, doc("Tensor.dtype"))
      .def_prop_ro(
          "size", [](Self self) { return self.tensor.size(); }, doc("Tensor.size"))
      .def_prop_ro(
          "device", [](Self self) { return self.tensor.device(); }, doc("Tensor.device"))
      .def_prop_ro(
          "read_only", [](Self self) { return self.tensor.read_only(); }, doc("Tensor.read_only"))
      .def(
          "__dlpack__", &export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
          "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
          "A capsule that shares the memory. Read-only data is flagged, or copied for a consumer "
          "older than DLPack 1. CUDA data is ready for any stream. OpenCL data can only be copied, "
          "which takes the CPU as `dl_device`.")
      .def("__dlpack_device__", [](Self self) { return dlpack_device(self.tensor); })
      .def("numpy", on_host, "The values as a NumPy array, which shares memory that is the CPU's.")
      .def(
          "__array__",
          [=](Self self, nb::handle dtype, nb::handle copy) {
            return numpy().attr("array")(on_host(self), dtype, "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def(
          "to",
          [](Self self, const std::string& device) { return TensorObject{self.tensor.to(device)}; },
          "device"_a, doc("Tensor.to"))
      .def(
          "astype", [](Self self, DType dtype) { return TensorObject{self.tensor.astype(dtype)}; },
          "dtype"_a, doc("Tensor.astype"))
      .def(
          "reshape",
          [](Self self, const Extents& shape) { return TensorObject{self.tensor.reshape(shape)}; },
          "shape"_a, doc("Tensor.reshape"))
      .def(
          "copy", [](Self self) { return TensorObject{self.tensor.copy()}; }, doc("Tensor.copy"))
      .def("__repr__", [](Self self) {
        return "<Tensor " + to_string(self.tensor) + " on " + self.tensor.device() + ">";
      });
  m.def("from_dlpack", &import_dlpack, "obj"_a,
        "A tensor that shares the memory of an object with `__dlpack__`, or of a \"dltensor\" "
        "capsule. Data that is not compact and aligned is copied.");
}

}  // namespace faltung::python
