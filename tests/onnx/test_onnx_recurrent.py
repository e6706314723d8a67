"""RNN, GRU and LSTM run as loops. test_onnx_families.py has their attributes."""

import numpy as np
import pytest
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUTS, HIDDEN = 5, 6


def layer(op, rng):
    width = GATES[op] * HIDDEN
    shapes = {"W": (2, width, INPUTS), "R": (2, width, HIDDEN), "B": (2, 2 * width)}
    stored = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    nodes = [node(op, "x W R B", "y h", hidden_size=HIDDEN, direction="bidirectional")]
    return model(nodes, {"x": ("steps", "batch", INPUTS)}, stored, "y h")


@pytest.mark.parametrize("op", GATES)
def test_the_plan_does_not_grow_with_the_length(op, load, rng):
    proto = layer(op, rng)
    f = load(proto).compile()
    short, long = (rng.standard_normal((n, 2, INPUTS), np.float32) for n in (3, 30_000))
    assert len(f.steps(long)) == len(f.steps(short))
    for actual, expected in zip(f(long), run_onnxruntime(proto, x=long), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("op", GATES)
def test_gradients_match_differences(op, steps, device, load, rng):
    m = load(layer(op, rng))
    x = ft.input("x", (None, None, INPUTS))
    y, h = m(x)
    loss = ft.sum(ft.sin(y)) + ft.sum(h * h)
    values = rng.standard_normal((steps, 3, INPUTS), np.float32)
    wrt = [x, *m.parameters.values()]
    gradients = ft.function([x], ft.grad(loss, wrt), device=device)(values)
    assert ft.function([x], loss).verify(values, grad=True).ok
    expected = ft.function([x], ft.grad(loss, wrt), device="reference")(values)
    for actual, value in zip(gradients, expected, strict=True):
        np.testing.assert_allclose(actual, value, atol=2e-5 * abs(value).max())


def test_assigned_and_trained_weights_reach_the_loop(load, rng):
    m = load(layer("LSTM", rng))
    values = rng.standard_normal((20, 2, INPUTS), np.float32)
    f = m.compile()
    before = f(values)[0]
    x = ft.input("x", values.shape)
    loss = ft.mean(ft.square(m(x)[0] - 0.5))
    step = ft.function([x], loss, updates=ft.optim.SGD(m.parameters, 0.5).updates(loss))
    losses = [step(values) for _ in range(20)]
    assert losses[-1] < losses[0] / 2
    assert not np.allclose(f(values)[0], before)
    assert_same(f(values)[0], m.compile(device="reference")(values)[0])


def test_no_steps_give_the_first_state(load, rng):
    y, h = load(layer("GRU", rng)).compile()(np.zeros((0, 2, INPUTS), np.float32))
    assert y.shape == (0, 2, 2, HIDDEN)
    np.testing.assert_array_equal(h, np.zeros((2, 2, HIDDEN)))
