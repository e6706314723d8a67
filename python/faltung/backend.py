"""ONNX's standard back-end interface. It needs the onnx package.

The module itself is the back end: `faltung.backend.prepare(model).run([x])`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import _core


def _converted(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [_converted(each, dtype) for each in value]
    return value if value is None or dtype is None else np.asarray(value).astype(dtype)


class Prepared(base.BackendRep):
    """A compiled model. Types such as int4 come and go as the onnx package's own NumPy types."""

    def __init__(self, model: _core.Model, device: str, **options: Any) -> None:
        def narrow_type(value: _core.Model.Value) -> Any:
            name = model.type_of(value.name).rpartition("(")[2].rstrip(")")
            dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
            return None if dtype == value.dtype else dtype

        self._function = model.compile(device=device.lower(), **options)
        self._wide = {x.name: None if narrow_type(x) is None else x.dtype for x in model.inputs}
        self._narrow = [narrow_type(output) for output in model.outputs]
        self._outputs = base.namedtupledict("Outputs", [output.name for output in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence of them, or a mapping from the inputs' names."""
        if isinstance(inputs, Mapping):
            inputs, kwargs = [], {**inputs, **kwargs}
        given = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        given[: len(self._wide)] = map(_converted, given, self._wide.values())
        named = {name: _converted(x, self._wide.get(name)) for name, x in kwargs.items()}
        return self._outputs(*map(_converted, self._function(*given, **named), self._narrow))


class Backend(base.Backend):
    """Devices are Faltung's, in either case. Further keywords go to `Model.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.lower() in {each.name for each in _core.devices()}

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except _core.Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        # ONNX's test runner passes each case's tolerances along.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return Prepared(_core.load_bytes(model.SerializeToString()), device, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, by default the onnx package's newest."""
        helper = onnx.helper
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
