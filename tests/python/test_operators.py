"""Expr's and Size's operators, against NumPy's."""

import operator as op

import numpy as np
import pytest

import faltung as ft

ARITHMETIC = [op.add, op.sub, op.mul, op.floordiv, op.mod]
COMPARISONS = [op.eq, op.ne, op.lt, op.le, op.gt, op.ge]


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
@pytest.mark.parametrize("f", ARITHMETIC + COMPARISONS)
def test_operators_broadcast_with_any_operand_on_either_side(f, dtype, sample, agree):
    a, b = sample(3, 1, 5, dtype=dtype), sample(4, 1, dtype=dtype)
    agree(f, [a, b], f(a, b))
    for other in (b, b[0, 0], 3):
        agree(lambda x, other=other: f(x, other), [a], f(a, other))
        agree(lambda x, other=other: f(other, x), [a], f(other, a))


def test_division_powers_products_and_signs(sample, agree):
    a, b = sample(3, 4), sample(4, 2)
    for f in (
        lambda x: x / 3,
        lambda x: 3 / x,
        lambda x: x**2,
        lambda x: 2**x,
        op.neg,
        op.pos,
        abs,
    ):
        agree(f, [a], f(a))
    agree(op.matmul, [a, b], a @ b)
    agree(lambda x: x @ b.astype("float64"), [a], a @ b)
    agree(lambda y: a @ y, [b], a @ b)


@pytest.mark.parametrize("f", [op.and_, op.or_, op.xor])
def test_logic(f, sample, agree):
    a, b = sample(20, dtype="bool"), sample(20, dtype="bool")
    agree(lambda x, y: f(~x, y), [a, b], f(~a, b))
    agree(lambda y: f(a, y), [b], f(a, b))
    agree(lambda y: f(True, y), [b], f(True, b))
    with pytest.raises(ft.Error, match=r"take bool, but got int32\[3\]"):
        f(ft.input("i", (3,), "int32"), True)


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("float32", 0.1, "float32"),
        ("float32", np.float64(0.1), "float32"),
        ("float32", np.array([0.1]), "float32"),
        ("float32", [0.1], "float32"),
        ("float64", 0.1, "float64"),
        ("float64", [0.1], "float64"),
        ("float16", 0.5, "float16"),
        ("float32", np.array([7]), "float32"),
        ("int32", 0.5, "float32"),
        ("int32", np.array([7]), "int64"),
        ("uint8", 200, "uint8"),
        ("bool", 2, "int64"),
    ],
)
def test_promotion(dtype, other, expected, sample, agree):
    a = sample(6, dtype=dtype)
    agree(lambda x: x + other, [a], a.astype(expected) + np.asarray(other).astype(expected))


def test_float64_arrays_adapt_in_products(sample, agree):
    a, w, b = sample(2, 3, 5), sample(4, 3, dtype="float64"), sample(4, dtype="float64")
    expected = w @ a
    agree(lambda x: ft.matmul(w, x), [a], np.float32(expected))
    agree(lambda x: ft.conv(x, w[..., None], b), [a], np.float32(expected + b[:, None]))


def test_the_dtype_and_ddof_of_reductions(sample, agree):
    a = sample(3, 5)
    for name in ("sum", "prod", "mean", "var", "cumsum"):
        reduce, expected = getattr(ft, name), getattr(np, name)(a, 1, "float64")
        agree(lambda x, reduce=reduce: reduce(x, 1, "float64"), [a], expected)
    agree(lambda x: ft.var(x, 0, ddof=1, keepdims=True), [a], a.var(0, ddof=1, keepdims=True))
    small = np.int8([100, 100, 27])
    agree(lambda x: ft.sum(x, dtype="int8"), [small], small.sum(dtype="int8"))


def test_refused_operands():
    x = ft.input("x", (3,))
    with pytest.raises(ft.Error, match="float32 and float64 do not mix"):
        x + ft.input("y", (3,), np.float64)
    with pytest.raises(ft.ShapeError, match=r"\[3\] and \[4\] do not broadcast"):
        x * np.ones(4)
    with pytest.raises(ft.Error, match="300"):
        ft.input("u", (3,), "uint8") + 300
    with pytest.raises(OverflowError):
        x + 2**70
    for other in ("n", None, object()):
        with pytest.raises(TypeError, match="unsupported operand"):
            x - other
    with pytest.raises(TypeError, match="holds no data"):
        np.asarray(x)


def test_expressions_are_keys_by_identity_and_have_no_other_truth():
    w, v = ft.parameter(np.ones(3)), ft.parameter(np.ones(4))
    assert w in [v, None, w]
    assert w not in [v, w + 0]
    assert w != v
    x = ft.input("x", (3,))
    assert {x: 1, w: 2}[ft.function([x], x).inputs[0]] == 1
    for condition in (w, w == 1, w != 1, w < w):
        with pytest.raises(TypeError, match="no truth value"):
            bool(condition)
    with pytest.raises(ft.ShapeError, match="do not broadcast"):
        ft.where(w == v, 1, 0)


S = np.s_


@pytest.mark.parametrize(
    "index",
    [S[0], S[-1], S[np.int64(1)], S[0:3], S[1, 2:], S[..., ::-2], S[None, :, None, -2], S[3:1], ()],
    ids=str,
)
def test_indexing(index, sample, agree):
    a = sample(4, 5, 6)
    agree(lambda x: x[index], [a], a[index])
    agree(lambda x: x.T[index], [a], a.T[index])


def test_refused_indices_and_iteration():
    x = ft.input("x", (2, "n"))
    for index in (1.0, True, [0, 1], np.array([0, 1]), x, "n"):
        with pytest.raises(TypeError, match="as an index"):
            x[index]
    with pytest.raises(ft.ShapeError, match="2 is out of range"):
        x[2]
    assert len(x) == 2
    assert [row.shape for row in x] == [("n",), ("n",)]
    with pytest.raises(ft.ShapeError, match="n is not known"):
        list(x.T)


def test_shapes_hold_ints_and_sizes():
    x = ft.input("x", ("n", np.int64(3), None, None))
    n, three, first, second = x.shape
    assert (type(n), type(three)) == (ft.Size, int)
    assert (n, n.name, hash(n)) == (ft.Size("n"), "n", hash("n"))
    assert first != second
    assert (2 * n + 1 - n, n - n) == (n + 1, 0)
    assert ((7 - n) // 2 * 3 % 4).substitute({"n": 12}) == (7 - 12) // 2 * 3 % 4
    assert ft.minimum(n, 5).substitute({"n": 9}) == ft.maximum(5, n).substitute({"n": 2}) == 5
    assert ft.floor_divide(n, 2).substitute({"n": 9}) == 4
    with pytest.raises(ft.ShapeError, match="n is not known"):
        int(n)
    with pytest.raises(TypeError, match="expected a size"):
        ft.input("x", (2.0,))
    with pytest.raises(TypeError, match="but got None"):
        x.reshape(None)


def test_sizes_serve_as_sizes_and_as_scalars(sample, agree):
    a = sample(6, 4)
    for f in (
        lambda x: x.reshape(x.shape[0] // 2, -1),
        lambda x: x.reshape((2, x.size // 2)),
        lambda x: x[: x.shape[1] - 1, x.shape[1] - 2],
        lambda x: x / x.shape[0] + x.shape[1] * x,
        lambda x: x * (0.5 * x.shape[0]) + 1 / x.shape[1] ** 0.5,
    ):
        agree(f, [a], f(a))
