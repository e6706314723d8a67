"""ONNX Runtime's QDQ files, beside the faster of ONNX Runtime and OpenVINO, and beside float32."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from . import exports, narrow
from .deployed import LIBRARIES
from .models import Model, cached
from .quantizers import as_written, by_onnxruntime
from .report import Results, progress
from .timing import Settings
from .worker import Worker

MAIN = "resnet18", "resnet50", "mobilenet_v3", "yolo11n"
OTHERS = "efficientnet_b0", "regnet_y", "inception_v3", "dynunet", "vit_small"
# One tie that rounds the other way changes more roundings in every later layer.
TOLERANCE = 0.15


def quantized(original: Model) -> Model:
    def fill(folder: Path) -> None:
        progress(f"quantising {original.name}")
        model, x = Model(original.name, folder), original.input()
        by_onnxruntime(original.onnx, [x], model.onnx)
        np.save(folder / "input", x)
        np.save(folder / "expected", as_written(model.onnx, [x])[0])

    folder = original.folder.with_name(f"{original.name}-int8")
    return Model(original.name, cached(folder, fill))


def run(settings: Settings, names: list[str]) -> Results:
    results = {}
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(library)) for library in LIBRARIES]
        for name in names or MAIN + OTHERS:
            progress(name)
            original = exports.as_deployed(name)
            model = quantized(original)
            results[name] = narrow.contest(original, model, "int8", TOLERANCE, workers, settings)
    narrow.report(results, MAIN)
    return results
