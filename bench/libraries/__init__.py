"""The contestants, each in a module that only its own process imports.

A module has a function for each kind of work that it enters: `inference`, and perhaps `training`,
`layer` and `sequence`. Each takes the case, the number of threads and a mode, and returns a `Run`.
"""

from typing import NamedTuple


class Library(NamedTuple):
    title: str
    module: str
    distribution: str
    inference_modes: tuple[str, ...]


FALTUNG = Library("Faltung", "faltung", "faltung", ("default",))
ONNX_RUNTIME = Library("ONNX Runtime", "onnxruntime", "onnxruntime", ("all optimisations",))
PYTORCH = Library(
    "PyTorch",
    "pytorch",
    "torch",
    tuple(
        mode + layout
        for mode in ("frozen", "optimize_for_inference", "eager")
        for layout in (", channels-last", "")
    ),
)
UNDER_TORCH = FALTUNG._replace(module="pytorch")
OPENVINO = Library("OpenVINO", "openvino", "openvino", ("latency",))
PEERS = (
    ONNX_RUNTIME,
    PYTORCH,
    OPENVINO,
    Library("ncnn", "ncnn", "ncnn", ("Winograd, packed",)),
    Library("MNN", "mnn", "MNN", ("high precision",)),
)
TINYGRAD = Library("tinygrad", "tinygrad", "tinygrad", ("default", "Winograd"))
