"""OrtValue and IOBinding. Their data is always in the host's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .capi.onnxruntime_pybind11_state import InvalidArgument

ElementType = DTypeLike | int
# ONNX's numbers for its element types.
_CODES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
_CODES |= {12: "u4", 13: "u8"}
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name)})"


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _CODES:
        raise InvalidArgument(f"NumPy has no type for ONNX's element type {element_type}")
    return np.dtype(_CODES[element_type])


def _require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f'Faltung binds only the host\'s memory, "cpu", not "{device_type}"')


class OrtValue:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_host(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def element_type(self) -> int:
        return next(code for code, name in _CODES.items() if self._array.dtype == name)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        if (np_arr.dtype, np_arr.size) != (self._array.dtype, self._array.size):
            raise RuntimeError(
                f"the value has {self._array.size} elements of {self._array.dtype}, "
                f"not {np_arr.size} of {np_arr.dtype}"
            )
        self._array[...] = np_arr.reshape(self._array.shape)


def _at_address(address: int, shape: Sequence[int], element_type: ElementType) -> NDArray[Any]:
    memory = ctypes.c_byte * (math.prod(shape) * _dtype(element_type).itemsize)
    return np.frombuffer(memoryview(memory.from_address(address)), _dtype(element_type)).reshape(
        shape
    )


class IOBinding:
    def __init__(self, session: object) -> None:
        self.inputs: dict[str, NDArray[Any]] = {}
        # None for an output that the call is to allocate.
        self.buffers: dict[str, NDArray[Any] | None] = {}
        self._results: list[NDArray[Any]] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self.inputs[name] = _at_address(buffer_ptr, shape, element_type)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is None:
            self.buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided with `buffer_ptr`")
        else:
            self.buffers[name] = _at_address(buffer_ptr, shape, element_type)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.buffers[name] = ortvalue.numpy()

    def deliver(self, results: list[NDArray[Any]]) -> None:
        """Takes a call's results, in the order in which they were bound."""
        for i, (name, buffer) in enumerate(self.buffers.items()):
            if buffer is None:
                continue
            if (buffer.dtype, buffer.shape) != (results[i].dtype, results[i].shape):
                raise RuntimeError(
                    f"output {name} is {results[i].dtype}{list(results[i].shape)}, "
                    f"but its buffer is {buffer.dtype}{list(buffer.shape)}"
                )
            buffer[...] = results[i]
            results[i] = buffer
        self._results = results

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.buffers.clear()

    def synchronize_inputs(self) -> None:
        """Calls are synchronous."""

    def synchronize_outputs(self) -> None:
        """Calls are synchronous."""
