"""Each library in each of its best modes for inference. A new peer is one function and one row."""

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import faltung as ft

from .timing import Array, Contestant


@dataclass(frozen=True)
class Job:
    """One network, as a PyTorch module and as an ONNX file, and its input."""

    module: Any
    onnx: Path
    x: Array
    threads: int

    def expected(self) -> Array:
        """The result in float64."""
        return run_torch(copy.deepcopy(self.module).double(), torch.from_numpy(self.x).double())


def run_torch(module: Any, x: Any) -> Array:
    with torch.inference_mode():
        result: Array = module(x).numpy()
    return result


def faltung(job: Job) -> Contestant:
    function = ft.load(job.onnx).compile(threads=job.threads)
    return Contestant("Faltung", "default", lambda: function(job.x)[0])


def onnx_runtime(job: Job) -> Iterator[Contestant]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(job.onnx, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: job.x}
    yield Contestant("ONNX Runtime", "all optimisations", lambda: session.run(None, feed)[0])


def pytorch(job: Job) -> Iterator[Contestant]:
    torch.set_num_threads(job.threads)
    channels_last = torch.channels_last if job.x.ndim == 4 else torch.channels_last_3d
    for suffix, layout in (("", torch.contiguous_format), (", channels-last", channels_last)):
        x = torch.from_numpy(job.x).contiguous(memory_format=layout)
        module = copy.deepcopy(job.module).to(memory_format=layout)
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TorchScript is deprecated, but is often the fastest
            modes = {
                "eager": module,
                "frozen": torch.jit.freeze(torch.jit.trace(module, x)),
                "optimize_for_inference": torch.jit.optimize_for_inference(
                    torch.jit.trace(module, x)
                ),
            }
        for mode, runnable in modes.items():
            for _ in range(3):  # TorchScript optimises during its first calls
                run_torch(runnable, x)
            yield Contestant("PyTorch", mode + suffix, partial(run_torch, runnable, x))


# By the name of the distribution, whose version the report gives.
PEERS: dict[str, Callable[[Job], Iterator[Contestant]]] = {
    "onnxruntime": onnx_runtime,
    "torch": pytorch,
}
