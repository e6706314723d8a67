"""Array operations against NumPy, with every size unknown when the graph is built."""

from functools import partial

import numpy as np
import pytest
from harness import assert_close

import faltung as ft

DTYPES = ["float32", "int32", "uint8"]
# What NumPy lacks, or gives in another type.
OWN = {
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "divide": lambda a, b: a.astype("float32") / b.astype("float32"),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.fixture
def draw(rng, normal):
    """Integers span their type's whole range, so that they wrap."""

    def make(dtype, *shape):
        if dtype == "float32":
            return normal(*shape)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return make


def assert_same(actual, expected):
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-6, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "name",
    [
        *("add", "subtract", "multiply", "divide", "minimum", "maximum", "power"),
        *("squared_difference", "not_equal"),
    ],
)
def test_binary(name, dtype, draw, run):
    a, b = draw(dtype, 3, 17), draw(dtype, 3, 17)
    b[0, :5] = a[0, :5]
    if name == "power":
        a, b = (abs(a), b) if dtype == "float32" else (a, b % 40)
    with np.errstate(all="ignore"):
        expected = (OWN.get(name) or getattr(np, name))(a, b)
    assert_same(run(getattr(ft, name), a, b), expected)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in ("tanh", "exp", "log", "sqrt", "sigmoid", "relu")),
        *((name, "float32") for name in ("floor", "ceil")),
        *((name, dtype) for name in ("negative", "abs", "square") for dtype in DTYPES),
    ],
)
def test_unary(name, dtype, draw, run):
    x = 3 * draw(dtype, 3, 17)
    with np.errstate(invalid="ignore"):
        assert_same(run(getattr(ft, name), x), (OWN.get(name) or getattr(np, name))(x))


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "max", "argmin", "argmax"])
def test_reductions(name, dtype, axis, draw, run):
    x = draw(dtype, 3, 17)
    options = {"dtype": "int64" if dtype == "uint8" else dtype} if name in ("sum", "prod") else {}
    if name == "prod" and dtype != "float32":
        x |= 1  # Even factors would soon wrap to 0.
    expected = np.asarray(getattr(np, name)(x, axis, **options))
    result = run(partial(getattr(ft, name), axis=axis), x)
    if name == "mean":
        np.testing.assert_allclose(result, expected.astype("float32"), atol=1e-6 * abs(x).max())
        assert result.dtype == "float32"
    else:
        assert_same(result, expected)


def test_integer_division_never_traps(run):
    low = np.iinfo("int32").min
    a, b = np.int32([8, -8, 7, -7, 5, low]), np.int32([-3, 3, -2, 2, 0, -1])
    assert run(ft.trunc_divide, a, b).tolist() == [-2, -2, -3, -3, 0, low]
    assert run(ft.floor_divide, a, b).tolist() == [-3, -3, -4, -4, 0, low]
    assert run(ft.remainder, a, b).tolist() == [-1, 1, -1, 1, 0, 0]
    assert run(ft.trunc_divide, np.int64([2**53 + 1]), np.int64([1])).tolist() == [2**53 + 1]


def test_nan_comes_out_of_any_position(normal, run):
    def build(x):
        return [ft.relu(x), ft.minimum(x, 0), ft.maximum(0, x), ft.min(x, 1), ft.max(x, 0)]

    x = normal(37, 37)
    np.fill_diagonal(x, np.nan)
    assert [np.isnan(y).sum() for y in run(build, x)] == [37] * 5


def test_argmin_and_argmax_give_the_first(run):
    x = np.float32([[1, 0, 1, 0] * 9, [2, 2, 2, 2] * 9])
    assert np.array_equal(run(lambda x: [ft.argmin(x, 1), ft.argmax(x, 1)], x), [[1, 0], [0, 0]])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 17, 5), (1, 1, 1), (33, 70, 19), (2, 0, 2)])
def test_matmul(m, k, n, dtype, draw, run):
    a, b = draw(dtype, m, k), draw(dtype, k, n)
    result = run(ft.matmul, a, b)
    np.testing.assert_allclose(result, a @ b, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_slices(dtype, draw, run):
    def build(x):
        rows = [x.transpose()[i] for i in range(4)]
        return [x[0], x[0:3], *rows, x[::2, 1::3], x[::-1], x[2:2], x[:, 9:], x[4:1]]

    x = draw(dtype, 5, 4)
    for result, expected in zip(run(build, x), build(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat_with_its_operands_also_fetched(axis, dtype, draw, run):
    def build(a, b, lib=ft):
        parts = [a + a, b, a * b]
        return [lib.concat(parts, axis), *parts]

    a, b = draw(dtype, 3, 4, 5), draw(dtype, 3, 4, 5)
    for result, expected in zip(run(build, a, b), build(a, b, np), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_stack(axis, normal, run):
    parts = [normal(20, 128, 64) for _ in range(2)]
    np.testing.assert_array_equal(run(lambda *x: ft.stack(x, axis), *parts), np.stack(parts, axis))


def test_split(normal, run):
    x = normal(72, 1)
    np.testing.assert_array_equal(run(lambda x: ft.split(x, 4), x), np.split(x, 4))


def test_a_linear_model_learns_or(normal, device):
    x, t = ft.input("x", (None, 2)), ft.input("t", (None,), "int64")
    w, b = ft.parameter(normal(2, 2)), ft.parameter(normal(2))
    logits = x @ w + b
    loss = ft.mean(ft.cross_entropy(logits, t))
    updates = {p: p - g for p, g in zip([w, b], ft.grad(loss, [w, b]), strict=True)}
    step = ft.function([x, t], [loss, ft.argmax(logits, 1)], updates=updates, device=device)
    data = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]), np.int64([0, 1, 1, 1])
    for _ in range(200):
        last, classes = step(*data)
    assert last < 0.05
    assert_close(classes, data[1])
    report = step.verify(*data)
    assert report.ok, report
