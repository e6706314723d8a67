"""MNN at high precision, converted from ONNX."""

from importlib.metadata import version
from pathlib import Path

# The converter itself: the `mnnconvert` command would install a logger and report to its makers.
import _tools
import MNN
import numpy as np

from ..models import Model, cached
from ..timing import Array, Run


def convert(model: Model, folder: Path) -> None:
    target = folder / "model.mnn"
    files = ["--modelFile", str(model.onnx), "--MNNModel", str(target)]
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", *files, "--optimizePrefer", "2"])
    if not target.exists():
        raise RuntimeError("cannot convert the model")


def inference(model: Model, threads: int, mode: str) -> Run:
    folder = cached(model.folder / f"mnn-{version('MNN')}", lambda to: convert(model, to))
    interpreter = MNN.Interpreter(f"{folder}/model.mnn")
    session = interpreter.createSession({"precision": "high", "numThread": threads})
    source, target = interpreter.getSessionInput(session), interpreter.getSessionOutput(session)
    host_input, host_output = (
        MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)
        for array in (model.input(), np.zeros(target.getShape(), np.float32))
    )

    def run() -> Array:
        source.copyFrom(host_input)
        if status := interpreter.runSession(session):
            raise RuntimeError(f"runSession returned {status}")
        target.copyToHostTensor(host_output)
        return np.array(host_output.getNumpyData())

    return run
