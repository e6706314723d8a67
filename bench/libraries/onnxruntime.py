"""ONNX Runtime's CPU provider."""

import onnxruntime

from ..models import Model
from ..timing import Run


def inference(model: Model, threads: int, mode: str) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model.onnx, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: model.input()}
    return lambda: session.run(None, feed)[0]
