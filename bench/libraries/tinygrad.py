"""tinygrad's OpenCL back end under its JIT, with NumPy arrays in and out.

Its kernel search is off unless BEAM is set in the environment: it builds thousands of kernels.
"""

from collections.abc import Callable
from typing import Any

from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.nn.onnx import OnnxRunner

from ..models import MOMENTUM, RATE, Model
from ..timing import Array, Run


def jitted(function: Callable[..., Any], mode: str, *arrays: Array, training: bool = False) -> Run:
    compiled = TinyJit(function)

    def run() -> Array:
        with Context(DEV="CL", WINO=int(mode == "Winograd"), TRAINING=int(training)):
            result: Array = compiled(*map(Tensor, arrays)).numpy()
        return result

    return run


def inference(model: Model, threads: int, mode: str) -> Run:
    with Context(DEV="CL"):
        network = OnnxRunner(model.onnx)
    (name,) = network.graph_inputs
    return jitted(lambda x: next(iter(network({name: x}).values())).realize(), mode, model.input())


def training(model: Model, threads: int, mode: str) -> Run:
    """Of the small CNN alone, which is written again here in tinygrad's layers."""
    layers: list[Any] = []
    with Context(DEV="CL"):
        for inputs, outputs in ((1, 32), (32, 64)):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            layers += [convolution, nn.BatchNorm(outputs), Tensor.relu, Tensor.max_pool2d]
        layers += [lambda x: x.flatten(1), nn.Linear(64 * 7 * 7, 128), Tensor.relu]
        layers += [nn.Linear(128, 10)]
        nn.state.load_state_dict(layers, nn.state.torch_load(model.weights), verbose=False)
        optimizer = nn.optim.SGD(nn.state.get_parameters(layers), RATE, MOMENTUM)

    def step(x: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = x.sequential(layers).sparse_categorical_crossentropy(labels).backward()
        return loss.realize(*optimizer.schedule_step())

    return jitted(step, mode, model.input(), model.labels().astype("int32"), training=True)
