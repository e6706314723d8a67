"""Faltung, with NumPy arrays in and out."""

from functools import partial
from typing import Any, Literal

import faltung as ft

from ..convolutions import OPERANDS, Layer, Pass
from ..models import MOMENTUM, RATE, Model
from ..streams import Stream
from ..timing import Array, Run


def device_of(mode: str) -> str:
    """Other modes only label an entry, such as "one thread"."""
    return mode if mode == "opencl" else "cpu"


def math_of(mode: str) -> Literal["bfloat16", "default"]:
    return "bfloat16" if mode == "bfloat16" else "default"


def inference(model: Model, threads: int, mode: str) -> Run:
    network = ft.load(model.onnx)
    function = network.compile(device=device_of(mode), threads=threads, math=math_of(mode))
    x = model.input()
    return lambda: function(x)[0]


def sequence(case: tuple[Model, list[Array]], threads: int, mode: str) -> Run:
    """Each call takes the next of the inputs."""
    function, inputs = ft.load(case[0].onnx).compile(threads=threads), iter(case[1])
    return lambda: function(next(inputs))[0]


def stream(case: Stream, threads: int, mode: str) -> Run:
    function = ft.load(case.path).compile(threads=threads)
    results = case.results(lambda feed: function(**feed))
    return lambda: next(results)[0]


def training(model: Model, threads: int, mode: str) -> Run:
    images, labels = model.input(), model.labels()
    network = ft.load(model.onnx)
    x, t = ft.input("x", images.shape), ft.input("t", labels.shape, "int64")
    loss = ft.mean(ft.cross_entropy(network(x, training=True)[0], t))
    updates = ft.optim.SGD(network.parameters, RATE, momentum=MOMENTUM).updates(loss)
    step = ft.function([x, t], loss, updates=updates, device=device_of(mode), threads=threads)
    return partial(step, images, labels)


def compile_pass(layer: Layer, pass_: Pass, threads: int) -> tuple[ft.Function, list[Array]]:
    """One pass as a function, with the weights as a parameter, and its arguments."""
    arguments = [layer.data(name) for name in OPERANDS[pass_]]
    inputs = [ft.input(name, layer.shape(name)) for name in OPERANDS[pass_]]
    a, b = inputs if pass_ == "weight_grad" else (inputs[0], ft.parameter(layer.data("w")))
    options: dict[str, Any] = {
        "stride": layer.stride,
        "padding": layer.padding,
        "dilation": layer.dilation,
        "groups": layer.groups,
    }
    if pass_ == "weight_grad":
        x, dy = (b, a) if layer.transposed else (a, b)
        result = ft.conv_weight_grad(x, dy, layer.shape("w")[2:], **options)
    elif pass_ == "forward":
        result = (
            ft.conv_transpose(a, b, **options) if layer.transposed else ft.conv(a, b, **options)
        )
    elif layer.transposed:
        result = ft.conv(a, b, **options)
    else:
        result = ft.conv_input_grad(a, b, layer.x[2:], **options)
    return ft.function(inputs, result, threads=threads), arguments


def layer(case: tuple[Layer, Pass], threads: int, mode: str) -> Run:
    function, arguments = compile_pass(*case, threads)
    return partial(function, *arguments)
