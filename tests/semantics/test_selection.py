"""top_k, put_along_axis and einsum, against NumPy."""

from functools import partial

import numpy as np
import pytest
from harness import assert_close, case

import faltung as ft

DTYPES = ["float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_keeps_ties_in_order(dtype, rng, run):
    x = rng.integers(-9, 9, (3, 40, 5)).astype(dtype)
    for axis, k, largest in (1, 7, True), (1, 40, False), (-1, 2, False), (0, 0, True):
        with case(axis=axis, k=k):
            values, indices = run(
                lambda x, a=axis, k=k, up=largest: list(ft.top_k(x, k, axis=a, largest=up)), x
            )
            order = np.argsort(x.astype(float) * (-1 if largest else 1), axis, stable=True)
            np.testing.assert_array_equal(indices, order.take(range(k), axis))
            np.testing.assert_array_equal(values, np.take_along_axis(x, indices, axis))


def test_top_k_of_special_values(run):
    def both(x):
        return [ft.top_k(x, x.shape[0], largest=largest)[1] for largest in (True, False)]

    down, up = run(both, np.float32([0, -np.nan, -np.inf, -0.0, np.inf, np.nan, 0]))
    assert (down.tolist(), up.tolist()) == ([1, 5, 4, 0, 3, 6, 2], [2, 0, 3, 6, 4, 1, 5])
    down, up = run(both, np.int64([2**53, -(2**63), 2**53 + 1, 2**63 - 1]))
    assert (down.tolist(), up.tolist()) == ([3, 2, 0, 1], [1, 0, 2, 3])


def test_top_k_of_many_lines(normal, run):
    x = normal(70, 1000)
    values = run(lambda x: ft.top_k(x, 5)[0], x, threads=2)
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :5])


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8", "bool"])
@pytest.mark.parametrize("mode", ["replace", "add", "multiply", "minimum", "maximum"])
def test_put_along_axis(mode, dtype, rng, run):
    x = rng.integers(-5, 5, (2, 5, 3)).astype(dtype)
    for shape in (2, 7, 3), (1, 4, 1), (2, 0, 3):
        indices = rng.integers(-5, 5, shape)
        values = rng.integers(-5, 5, (2, shape[1], 3)).astype(dtype)
        expected = x.copy()
        for (n, k, c), value in np.ndenumerate(values):
            place = n, np.broadcast_to(indices, values.shape)[n, k, c], c
            expected[place] = (
                value if mode == "replace" else getattr(np, mode)(expected[place], value)
            )
        with case(shape=shape):
            put = partial(ft.put_along_axis, axis=1, mode=mode)
            result = run(put, x, indices, values, known=1 in shape)
            np.testing.assert_array_equal(result, expected, strict=True)


def test_put_follows_a_convolutions_layout(normal, rng, run):
    def build(x, indices):
        y = ft.conv(x, np.eye(3, dtype="float32")[..., None])
        return ft.put_along_axis(y, indices, y, 2, mode="maximum")

    x, indices = normal(2, 3, 6), rng.integers(0, 6, (2, 3, 6))
    expected = x.copy()
    np.maximum.at(expected, (*np.indices(x.shape)[:2], indices), x)
    assert_close(run(build, x, indices, known=True), expected, 1e-6)


def test_a_product_with_zeros_has_derivatives(device):
    def product(values):
        return ft.put_along_axis(np.ones(3), [0, 0, 0, 1, 1, 2], values, 0, mode="multiply")

    report = ft.check_grad(product, [np.float64([0, 0, 2, 0, -3, 4])], order=2, device=device)
    assert report.ok, report


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij, bjk -> bik", [(2, 3, 4), (2, 4, 5)]),
        ("bhqd,bkhd->bqhk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("ba,Ca", [(2, 3), (4, 3)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(3,), (3,)]),
        ("ii", [(3, 3)]),
        ("ijiki->kji", [(2, 3, 2, 4, 2)]),
        ("ij,kl->j", [(2, 3), (4, 5)]),
        ("ij,jk,kl,j->li", [(2, 3), (3, 4), (4, 5), (3,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (1,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        (",i", [(), (3,)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_einsum(subscripts, shapes, dtype, rng, run):
    arrays = [np.asarray(rng.integers(-9, 9, shape), dtype) for shape in shapes]
    known = any(1 in shape for shape in shapes)
    result = run(partial(ft.einsum, subscripts), *arrays, known=known)
    np.testing.assert_array_equal(result, np.einsum(subscripts, *arrays), strict=True)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: ft.top_k(x, 4)[0], "k is 4, but must be from 0 to 3"),
        (lambda x: ft.top_k(x, -1)[0], "k is -1"),
        (lambda x: ft.put_along_axis(x, [[3]], 0, 1), "index 3 is out of range"),
        (lambda x: ft.einsum("ij,jk", x), "2 terms for 1 operands"),
        (lambda x: ft.einsum("ijk", x), '"ijk" does not suit'),
        (lambda x: ft.einsum("i..j", x), "only letters and one ellipsis"),
        (lambda x: ft.einsum("ij->ii", x), '"i" is repeated'),
        (lambda x: ft.einsum("ij->k", x), '"k" is repeated, or is in no operand'),
        (lambda x: ft.einsum("ij,ji", x, x), r"\[3,2\]|do not broadcast"),
        (lambda x: ft.einsum("ii", x), r"\[2,2\]|do not broadcast"),
    ],
)
@pytest.mark.parametrize("known", [True, False])
def test_refusals(build, cause, known, normal, run):
    with pytest.raises(ft.Error, match=cause):
        run(build, normal(2, 3), known=known)
