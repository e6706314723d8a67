"""The quantisers that are compared. Each reads a float model and samples, and writes a QDQ file."""

import logging
import sys
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization

import faltung as ft

from .timing import Array


def input_name(model: Path) -> str:
    return str(onnx.load(model).graph.input[0].name)


def as_written(model: Path, inputs: Iterable[Array]) -> list[Array]:
    """The first output, from ONNX Runtime without its rewrites, which would saturate."""
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, plain)
    return [session.run(None, {session.get_inputs()[0].name: x})[0] for x in inputs]


class Reader:
    def __init__(self, name: str, samples: Iterable[Array]) -> None:
        self.feeds = ({name: x} for x in samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def by_faltung(model: Path, samples: Iterable[Array], output: Path) -> None:
    ft.load(model).quantize(samples, progress=False).save(output)


def by_onnxruntime(model: Path, samples: Iterable[Array], output: Path) -> None:
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model,
        output,
        Reader(input_name(model), samples),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def by_nncf(model: Path, samples: Iterable[Array], output: Path, preset: str = "mixed") -> None:
    # These would report each use to their makers.
    for module in "openvino.tools.ovc", "openvino_telemetry":
        sys.modules[module] = None  # type: ignore[assignment]
    import nncf

    name = input_name(model)
    feeds = [{name: x} for x in samples]
    result = nncf.quantize(
        onnx.load(model),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        preset=nncf.QuantizationPreset(preset),
    )
    onnx.save(result, output)
