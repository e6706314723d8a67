"""The element types that are stored as they are and computed in a wider one, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from harness import declare
from numpy.testing import assert_array_equal

import faltung as ft

INTEGERS = ["uint64", "int16", "uint16", "uint32"]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def integers(rng, dtype, shape=(6, 7)):
    """Over the whole range, with its ends and some small values."""
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    values.flat[:8] = info.min, info.max, info.max // 2, info.max // 2 + 1, 1, 2, 3, 7
    return rng.permuted(values)


def agree(device, build, *arrays):
    """`build` is given the library and the operands, and returns a list."""
    inputs = declare(arrays, known=True)
    function = ft.function(inputs, build(ft, *inputs), device=device)
    with np.errstate(all="ignore"):
        for actual, expected in zip(function(*arrays), build(np, *arrays), strict=True):
            assert_array_equal(actual, expected, strict=True)
    assert function.verify(*arrays).ok


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps(dtype, device, rng):
    def build(lib, a, b):
        sums = [a + b, a - b, a * b, -a, a + 1, a // b, a % b, a // 3, lib.square(a), a**3]
        return [*sums, abs(a), lib.sign(a), lib.minimum(a, b), lib.maximum(a, b), a < b, a >= b]

    agree(device, build, integers(rng, dtype), integers(rng, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_reductions_and_moves(dtype, device, rng):
    def build(lib, a):
        extremes = [lib.max(a, axis=0), lib.min(a, axis=1), lib.argmax(a, axis=1)]
        moves = [a.T, a[::-1, 1::2], lib.concat([a, a], axis=1), lib.pad(a, 1)]
        total = lib.sum(a, axis=0).astype("uint64")
        return [*extremes, *moves, total, lib.where(a > a[:1], a, a[:, :1])]

    agree(device, build, integers(rng, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_casts(dtype, device, rng):
    others = [*INTEGERS, "int8", "uint8", "int32", "int64", "bool", "float32"]
    agree(device, lambda _, a: [a.astype(other) for other in others], integers(rng, dtype))
    fitting = (rng.random(50) * np.iinfo(dtype).max * 0.99).astype("float32")
    agree(device, lambda _, a: [a.astype(dtype)], fitting)


def test_bfloat16_rounds_to_nearest_even(device, rng):
    values = (rng.standard_normal(200) * 10.0 ** rng.integers(-30, 30, 200)).astype("float32")
    values[:5] = np.inf, -np.inf, 3.4e38, 1 + 2.0**-8, 1 + 3 * 2.0**-8
    agree(device, lambda _, a: [a.astype(BFLOAT16).astype("float32")], values)


def test_bfloat16_is_computed_as_float32(device, normal):
    a, b = normal(5, 300).astype(BFLOAT16), normal(5, 300).astype(BFLOAT16)
    agree(device, lambda lib, a, b: [a + b, a * b, a < b, a.T, lib.max(a, axis=1)], a, b)
    x, y = declare([a, b], known=True)
    results = ft.function([x, y], [ft.sum(x, axis=1), x @ y.T], device=device)(a, b)
    wide = a.astype("float64"), b.astype("float64")
    for actual, expected in zip(results, [wide[0].sum(1), wide[0] @ wide[1].T], strict=True):
        assert actual.dtype == BFLOAT16
        np.testing.assert_allclose(actual.astype("float64"), expected, rtol=2**-8, atol=1e-4)


def test_a_huge_uint64_is_no_negative_index(device):
    x, i = ft.input("x", (3,)), ft.input("i", (1,), "uint64")
    take = ft.function([x, i], ft.take(x, i, 0), device=device)
    with pytest.raises(ft.Error, match="out of range"):
        take(np.zeros(3, "float32"), np.array([2**64 - 1], "uint64"))
