"""The benchmark's deployed networks give the CPU's results on OpenCL, in float32 and in int8."""

import pytest

import faltung as ft
from bench import exports
from bench.deployed_networks import TUNED_ON
from bench.timing import TOLERANCE, relative_error


def on_both(model, x):
    return (model.compile(device=device)(x)[0] for device in ("opencl", "cpu"))


@pytest.mark.parametrize("name", TUNED_ON)
def test_float32(name):
    files = exports.as_deployed(name)
    error = relative_error(*on_both(ft.load(files.onnx), files.input()))
    print(f"{name}: {error:.1e}")
    assert error < TOLERANCE


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3"])
def test_int8(name):
    """Ties in rounding spread through a network, so each step is judged on its own."""
    files = exports.as_deployed(name)
    x = files.input()
    report = ft.load(files.onnx).quantize([x]).compile(device="opencl").verify(x)
    assert report.ok, report
