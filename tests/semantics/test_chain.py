"""A chain of convolutions, wrapped in axis moves and slices that compile away; graphs as text."""

import re

import numpy as np
import pytest
from definitions import central_differences
from harness import assert_close

import faltung as ft

X, W = np.arange(1, 11, dtype="float32").reshape(1, 1, 10), np.float32([[[[1, 2, 3]]]])


def chain(x, w):
    y = ft.conv(ft.expand_dims(x, 2), w, flip=True)[:, :, 0]
    for _ in range(4):
        y = ft.conv(ft.expand_dims(y, 2), w, padding="full", flip=True)[:, :, 0][..., 1:9]
    return y


def numpy_chain(x, w):
    y = np.convolve(x.ravel(), w.ravel(), "valid")
    for _ in range(4):
        y = np.convolve(y, w.ravel(), "full")[1:9]
    return y


@pytest.mark.parametrize("weights", ["input", "parameter"])
@pytest.mark.parametrize("batch", [1, None])
def test_the_chain_is_five_convolutions(batch, weights, device):
    x = ft.input("x", (batch, 1, 10))
    w = ft.input("w", W.shape) if weights == "input" else ft.parameter(W)
    inputs, arrays = ([x, w], [X, W]) if weights == "input" else ([x], [X])
    f = ft.function(inputs, chain(x, w), device=device)
    assert f(*arrays).tolist() == [[[3324, 9288, 17172, 25596, 33638, 40788, 44916, 38044]]]
    assert [step.op for step in f.steps(*arrays)] == ["conv"] * 5
    report = f.verify(*arrays)
    assert report.ok, report


def test_the_chains_gradient(run):
    x, w = X.astype("float64"), W.astype("float64")
    dx, dw = run(lambda x, w: ft.grad(ft.sum(chain(x, w)), [x, w]), x, w, known=True)
    assert_close(dx, central_differences(lambda a: numpy_chain(a, w).sum(), x), 1e-6)
    assert_close(dw, central_differences(lambda a: numpy_chain(x, a).sum(), w), 1e-6)


def test_a_convolution_that_is_also_read_whole_stays_whole(run):
    def build(x, w):
        y = ft.conv(x, w, padding="full", flip=True)
        return [y[..., 1:9], y]

    part, whole = run(build, X, W[0], known=True)
    assert_close(whole.ravel(), np.convolve(X.ravel(), W.ravel()))
    assert_close(part, whole[..., 1:9])


def test_format_graph():
    x = ft.input("x", ("n", 3))
    with ft.name_scope("shared"):
        y = ft.exp(x)
    outputs = [ft.tanh(y) * y, y]
    assert ft.format_graph(outputs).splitlines() == [
        "multiply %0: float32[n,3]",
        "  tanh %1: float32[n,3]",
        '    exp %2 "shared": float32[n,3]',
        '      input %3 "x": float32[n,3]',
        "  %2",
        "%2",
    ]
    assert ft.format_graph(outputs[0], depth=1).splitlines() == [
        "multiply %0: float32[n,3]",
        "  tanh %1: float32[n,3] ...",
        '  exp %2 "shared": float32[n,3] ...',
    ]


def test_the_chain_as_text():
    y = chain(ft.input("x", X.shape), ft.input('the "taps"', W.shape))
    tree = ft.format_graph(y)
    assert len(re.findall(r"conv\{.*flip", tree)) == 5
    assert tree.count("taps") == 1

    dot = ft.to_dot(y)
    labels = dict(re.findall(r'^  (n\d+) \[label="((?:[^"\\]|\\.)*)"[],]', dot, re.MULTILINE))
    edges = re.findall(r"(n\d+) -> (n\d+);", dot)
    assert len(labels) == len(set(re.findall(r"%\d+", tree)))
    assert {node for edge in edges for node in edge} == set(labels)
    readers = [labels[to] for source, to in edges if "taps" in labels[source]]
    assert [label.split("{")[0] for label in readers] == ["conv"] * 5
