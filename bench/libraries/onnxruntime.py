"""ONNX Runtime's CPU provider."""

from collections.abc import Callable
from functools import partial

import onnxruntime

from ..models import Model
from ..timing import Array, Run


def as_function(model: Model, threads: int) -> Callable[[Array], Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model.onnx, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def inference(model: Model, threads: int, mode: str) -> Run:
    return partial(as_function(model, threads), model.input())


def sequence(case: tuple[Model, list[Array]], threads: int, mode: str) -> Run:
    """Each call takes the next of the inputs."""
    function, inputs = as_function(case[0], threads), iter(case[1])
    return lambda: function(next(inputs))
