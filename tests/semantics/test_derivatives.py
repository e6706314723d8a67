"""Derivatives by hand and by NumPy's differences, at kinks, and their errors."""

import definitions
import numpy as np
import pytest
from harness import assert_close

import faltung as ft


def gradient_of(f):
    return lambda *inputs: ft.grad(ft.sum(f(*inputs)), list(inputs))


def test_a_network_against_differences_of_numpy(rng, run):
    """Neither side of this comparison uses `check_grad`, nor NumPy's side Faltung."""
    options = {"stride": (2, 1), "padding": "half", "flip": True}

    def loss(x, w, v):
        p, _ = ft.prob_max_pool(ft.tanh(ft.conv(x, w, **options)), (1, 2))
        return ft.cross_entropy(ft.max_pool(p, (3, 1)).reshape(2, -1) @ v, [1, 0])

    def numpy_loss(x, w, v):
        z = np.tanh(definitions.Convolution((5, 4), (3, 3), **options).forward(x, w))
        p, _ = definitions.prob_max_pool(z, np.zeros((2, 3, 3, 2)), (1, 2))
        logits = p.max(2).reshape(2, -1) @ v
        return (np.logaddexp.reduce(logits, 1) - logits[[0, 1], [1, 0]]).sum()

    arrays = [rng.standard_normal(shape) / 2 for shape in [(2, 2, 5, 4), (3, 2, 3, 3), (6, 4)]]
    for i, gradient in enumerate(run(gradient_of(loss), *arrays, error=1e-12)):
        expected = definitions.central_differences(
            lambda a, i=i: numpy_loss(*arrays[:i], a, *arrays[i + 1 :]), arrays[i]
        )
        assert_close(gradient, expected, 1e-8)


def test_four_orders_in_closed_form(rng, run):
    def build(x):
        orders = [ft.exp(x) * ft.sin(x)]
        for _ in range(4):
            orders += ft.grad(ft.sum(orders[-1]), [x])
        return orders

    x = rng.standard_normal(9)
    for n, derivative in enumerate(run(build, x, error=1e-12)):
        assert_close(derivative, 2 ** (n / 2) * np.exp(x) * np.sin(x + n * np.pi / 4))


def test_jvp_against_differences_of_numpy(rng, run):
    def f(a, b, lib):
        return lib.tanh(a @ b) / lib.sum(a * a)

    a, b, da, db = arrays = rng.standard_normal((4, 3, 3))
    (slope,) = run(lambda a, b, *along: ft.jvp([f(a, b, ft)], [a, b], list(along)), *arrays)
    ahead, behind = (f(a + step * da, b + step * db, np) for step in (1e-6, -1e-6))
    assert_close(slope, (ahead - behind) / 2e-6, 1e-8)


def test_check_grad_notices_a_wrong_derivative(rng, device):
    x, data = ft.input("x", (5,), "float64"), [rng.standard_normal(5)]
    # Steps too fine for a difference to see: the function is x, but its derivative is 0.
    report = ft.check_grad([x], [ft.round(x * 1e14) / 1e14], data, device=device)
    assert not report.ok
    assert report.fault.kind == "gradient"


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (ft.prod, [2, 3, 4], [12, 8, 6]),
        (ft.prod, [2, 0, 4], [0, 8, 0]),
        (ft.prod, [0, 3, 0], [0, 0, 0]),
        (ft.prod, [[2, 0], [3, 4]], [[0, 24], [0, 0]]),
        (lambda x: ft.grad(ft.prod(x), [x])[0], [0, 3, 0], [3, 0, 3]),
        (ft.max, [5, 1, 5, 5, 5], [0.25, 0, 0.25, 0.25, 0.25]),
        (lambda x: ft.min(x, 1), [[1, 1], [2, 3]], [[0.5, 0.5], [1, 0]]),
        (lambda x: ft.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (ft.relu, [-1, 0, 1], [0, 0, 1]),
        (ft.abs, [-1, 0, 1], [-1, 0, 1]),
        (lambda x: x**2, [-3, 0], [-6, 0]),
        (lambda x: x**0, [-3, 0], [0, 0]),
        (lambda x: x * ft.stop_gradient(x), [2, 3], [2, 3]),
        (lambda x: ft.grad(ft.sum(x * x * ft.stop_gradient(x)), [x])[0], [2, 3], [4, 6]),
        (lambda x: x + ft.floor(x) + ft.ceil(x) + ft.round(x) + ft.sign(x), [0.3, -2], [1, 1]),
        (lambda x: x * x.astype("int32"), [2.5, -3.5], [2, -3]),
        (lambda x: ft.log(ft.sigmoid(x)), [-1000, 0, 1000], [1, 0.5, 0]),
        (lambda x: ft.log(1 - ft.sigmoid(x)), [-1000, 0, 30], [0, -0.5, -1]),
        (lambda x: ft.log(ft.softmax(x))[0], [-200, 0, 0], [1, -0.5, -0.5]),
        (lambda x: ft.log(1 + ft.exp(x)), [200, 0], [1, 0.5]),
        (lambda x: ft.log1p(ft.exp(x)), [200, 0], [1, 0.5]),
        (lambda x: ft.log(x + 1), [1, 3], [0.5, 0.25]),
        (ft.softplus, [-1000, 1000], [0, 1]),
        (ft.logsumexp, [1000, 1000], [0.5, 0.5]),
    ],
)
def test_by_hand(f, x, expected, run):
    (gradient,) = run(gradient_of(f), np.float32(x))
    assert_close(gradient, expected, 1e-6)


def test_interior_and_unused_values(run):
    def build(x, unused):
        inner = x * x
        return ft.grad(ft.sum(3 * inner), [inner, x, unused])

    results = run(build, np.float32([1, 2]), np.float32([[7]]))
    assert [result.tolist() for result in results] == [[3, 3], [6, 12], [[0]]]


def test_values_that_a_stable_form_would_skip(run):
    def build(x):
        p, one = ft.sigmoid(x), ft.constant(1.0)
        q = 1 - p
        loss = ft.sum(ft.log(q) + 3 * ft.log(p) + ft.log(one + p))
        return [ft.grad(loss, wrt)[0] for wrt in ([q], [p], [p, x], [one], [one, x], [x, q], [x])]

    results = run(build, np.float32([0]))
    assert_close([r.item() for r in results], [2, 14 / 3, 14 / 3, 2 / 3, 2 / 3, 7 / 6, 7 / 6], 1e-6)


def test_one_gradient_serves_every_size(normal, device):
    x, b = ft.input("x", ("n", "m")), ft.input("b", ("m",))
    f = ft.function([x, b], ft.grad(ft.mean(ft.square(x + b)[1:]), [x, b]), device=device)
    for n, m in [(2, 1), (5, 3), (3, 20)]:
        data, bias = normal(n, m), normal(m)
        expected = 2 * (data + bias) / ((n - 1) * m)
        expected[0] = 0
        dx, db = f(data, bias)
        assert_close(dx, expected, 1e-6)
        assert_close(db, expected.sum(0), 1e-6)


def test_errors():
    x, ids = ft.input("x", (3,)), ft.input("ids", (3,), "int64")
    for build, error, cause in [
        (lambda: ft.grad(x, [x]), ft.ShapeError, "not a scalar"),
        (lambda: ft.grad(ft.sum(ids), [x]), ft.Error, "has no derivative"),
        (lambda: ft.grad(ft.sum(x * ids), [ids]), ft.Error, 'no derivative with respect to.*"ids"'),
        (lambda: ft.grad(ft.sum(ft.exp(x * 2)), [x * 2]), ft.Error, "no part of the graph"),
        (lambda: ft.grad(ft.sum(x), [np.ones(3)]), ft.Error, "not its data"),
        (lambda: ft.jvp([x * 2], [x * 2], [x]), ft.Error, "no part of the graph"),
        (lambda: ft.vjp([x], [x], [x, x]), ft.Error, "2 cotangents for 1"),
        (lambda: ft.vjp([x], [x], [x[1:]]), ft.ShapeError, "cotangent 0 has the shape"),
        (lambda: ft.jvp([x], [x], [x[1:]]), ft.ShapeError, "tangent 0 has the shape"),
        (lambda: ft.check_grad([x], [x], [np.ones(3)], order=0), ft.Error, "at least 1"),
        (lambda: ft.check_grad([ids], [ids], [np.int64([1, 2, 3])]), ft.Error, "no gradient"),
    ]:
        with pytest.raises(error, match=cause):
            build()


def test_clip_between_numbers_has_no_gradient_at_a_bound(device):
    x = ft.input("x", (5,))
    gradient = ft.function([x], ft.grad(ft.sum(ft.clip(x, 0, 6)), [x])[0], device=device)
    assert gradient(np.array([-1, 0, 3, 6, 7], np.float32)).tolist() == [0, 0, 1, 0, 0]
