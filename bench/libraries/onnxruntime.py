"""ONNX Runtime's CPU provider."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from ..models import Model
from ..streams import Stream
from ..timing import Array, Run


def open_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # it warns at each iteration of a loop whose state grows
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def as_function(model: Model, threads: int) -> Callable[[Array], Array]:
    session = open_session(model.onnx, threads)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def inference(model: Model, threads: int, mode: str) -> Run:
    return partial(as_function(model, threads), model.input())


def sequence(case: tuple[Model, list[Array]], threads: int, mode: str) -> Run:
    """Each call takes the next of the inputs."""
    function, inputs = as_function(case[0], threads), iter(case[1])
    return lambda: function(next(inputs))


def stream(case: Stream, threads: int, mode: str) -> Run:
    results = case.results(partial(open_session(case.path, threads).run, None))
    return lambda: next(results)[0]
