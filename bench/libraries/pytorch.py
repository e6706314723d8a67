"""PyTorch. Channels-last modes get their operands in that layout, and leave their results in it."""

import ctypes
from typing import Any

import numpy as np
import torch
import torch._inductor.config

from ..convolutions import OPERANDS, Layer, Pass
from ..models import MOMENTUM, RATE, Model
from ..networks import NETWORKS, without_dropout
from ..timing import Array, Run


def layout(mode: str, ndim: int) -> Any:
    if "channels-last" not in mode:
        return torch.contiguous_format
    return torch.channels_last if ndim == 4 else torch.channels_last_3d


def tensor(array: Array, mode: str) -> Any:
    # Unlike contiguous(), this also restrides a single channel, which is then taken as meant.
    result = torch.from_numpy(array)
    return result.clone(memory_format=layout(mode, array.ndim)) if "last" in mode else result


def restore(model: Model) -> Any:
    with torch.device("meta"):
        module = NETWORKS[model.name].build()
    module.load_state_dict(torch.load(model.weights), assign=True)
    return module.eval()


def inference(model: Model, threads: int, mode: str) -> Run:
    torch.set_num_threads(threads)
    x = tensor(model.input(), mode)
    module = restore(model) if "eager" in mode else torch.jit.load(model.torchscript)
    module = module.to(memory_format=layout(mode, x.ndim))
    # TorchScript is deprecated, but is often the fastest.
    if "frozen" in mode:
        module = torch.jit.freeze(module)
    elif "optimize_for_inference" in mode:
        module = torch.jit.optimize_for_inference(module)

    def run() -> Array:
        with torch.inference_mode():
            result: Array = module(x).numpy()
        return result

    for _ in range(0 if "eager" in mode else 2):
        run()  # TorchScript profiles its first call, and optimises in the second
    return run


def compiled_inference(model: Model, threads: int, mode: str) -> Run:
    """The mode starts with the backend's name. The first call compiles."""
    torch.set_num_threads(threads)
    x = tensor(model.input(), mode)
    module = restore(model).to(memory_format=layout(mode, x.ndim))
    # Dynamo reads this setting too, so an option of torch.compile would come too late.
    torch._inductor.config.freezing = "inductor" in mode
    compiled = torch.compile(module, backend=mode.split(",")[0])

    def run() -> Array:
        with torch.no_grad():
            result: Array = compiled(x).numpy()
        return result

    return run


def keep_heap() -> None:
    """glibc gives large blocks back to the system, and the next step faults their pages in anew."""
    trim_threshold, most_mappings = -1, -4
    for option, value in (trim_threshold, -1), (most_mappings, 0):
        ctypes.CDLL(None).mallopt(option, value)


def training(model: Model, threads: int, mode: str) -> Run:
    if "kept heap" in mode:
        keep_heap()
    torch.set_num_threads(threads)
    images, labels = tensor(model.input(), mode), torch.from_numpy(model.labels())
    module = without_dropout(restore(model)).to(memory_format=layout(mode, images.ndim))
    optimizer = torch.optim.SGD(module.parameters(), RATE, momentum=MOMENTUM)
    forward = torch.compile(module) if "compile" in mode else module
    if mode == "faltung":
        forward = torch.compile(module, backend="faltung")

    def step() -> Array:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        result: Array = loss.detach().numpy()
        return result

    return step


def layer(case: tuple[Layer, Pass], threads: int, mode: str) -> Run:
    torch.set_num_threads(threads)
    conv, pass_ = case
    # There is no channels-last in 1-D, so that mode adds an axis.
    lift = conv.rank == 1 and "channels-last" in mode

    def operand(name: str) -> Any:
        read = name == "w" or name in OPERANDS[pass_]
        array = conv.data(name) if read else np.empty(conv.shape(name), np.float32)
        return tensor(array[:, :, None] if lift else array, mode)

    def each_axis(value: int, on_added_axis: int) -> list[int]:
        return [on_added_axis] * lift + [value] * conv.rank

    window = each_axis(conv.stride, 1), each_axis(conv.padding, 0), each_axis(conv.dilation, 1)
    options = *window, conv.transposed, each_axis(0, 0), conv.groups
    x, w = operand("x"), operand("w")
    dy = None if pass_ == "forward" else operand("y")
    mask = [pass_ == "input_grad", pass_ == "weight_grad", False]

    def run() -> Array:
        if dy is None:
            result = torch.convolution(x, w, None, *options)
        else:
            gradients = torch.ops.aten.convolution_backward(dy, x, w, None, *options, mask)
            result = gradients[mask.index(True)]
        array: Array = result.numpy()
        return array[:, :, 0] if lift else array

    return run
