"""`attention` against its definition in NumPy."""

import numpy as np
import pytest
from harness import relative_error

import faltung as ft


def defined(q, k, v, mask=None, scale=None, causal=False):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("q", "k", "depth"),
    [((2, 3, 70, 8), (2, 3, 101, 8), 5), ((9, 4), (3, 4), 4), ((2, 4, 1, 6), (2, 1, 20, 6), 6)],
)
def test_results(run, normal, q, k, depth, causal):
    arrays = normal(*q), normal(*k), normal(*k[:-1], depth)
    y = run(lambda *qkv: ft.attention(*qkv, causal=causal), *arrays, known=q[:-2] != k[:-2])
    assert relative_error(y, defined(*arrays, causal=causal)) < 2e-6


@pytest.mark.parametrize("shape", [(7, 120), (2, 1, 120), (120,), (2, 7, 1)])
@pytest.mark.parametrize("is_bool", [False, True])
def test_masks(run, normal, shape, is_bool):
    arrays = normal(2, 7, 4), normal(2, 120, 4), normal(2, 120, 3)
    mask = normal(*shape)
    # So that a whole block of keys is hidden before any is seen.
    mask[..., : shape[-1] * 3 // 4] = -np.inf
    mask[mask < -0.5] = -np.inf
    mask = np.isfinite(mask) if is_bool else mask
    y = run(lambda q, k, v, m: ft.attention(q, k, v, mask=m, scale=2), *arrays, mask, known=True)
    assert relative_error(y, defined(*arrays, mask, 2)) < 2e-6


def test_a_query_that_sees_no_key_gives_zeros_and_no_nan_gradient(run, normal):
    def build(q, k, v):
        y = ft.attention(q, k, v, mask=np.tri(4, 4, -1, dtype=bool))
        return [y, *ft.grad(ft.sum(y * y), [q, k, v])]

    y, *gradients = run(build, normal(4, 3), normal(4, 3), normal(4, 2), known=True)
    assert (y[0] == 0).all()
    assert (y[1:] != 0).all()
    assert all(np.isfinite(g).all() for g in gradients)
    assert (run(ft.attention, normal(4, 3), normal(0, 3), normal(0, 2)) == 0).all()


def test_a_nan_reaches_its_own_query_alone(device, normal):
    q, k, v = normal(5, 3), normal(200, 3), normal(200, 2)
    q[2, 1] = np.nan
    x = ft.input("q", q.shape)
    y = ft.function([x], ft.attention(x, k, v, mask=np.ones(200, bool)), device=device)(q)
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(("dtype", "error"), [("float16", 2e-3), ("float64", 1e-13)])
def test_other_types(run, normal, dtype, error):
    arrays = [normal(2, 6, 4, dtype=dtype) for _ in range(3)]
    y = run(ft.attention, *arrays, error=error)
    assert y.dtype == dtype
    assert relative_error(y, defined(*arrays)) < error


def test_on_the_cpu_memory_does_not_grow_with_the_square_of_the_length():
    x = ft.input("x", (6, None, 64))
    f = ft.function([x], ft.attention(x * 2, x, x), threads=2)
    short, long = (f.memory(np.zeros((6, n, 64), np.float32)).arena for n in (1500, 15000))
    assert long <= 10 * short
    assert long < 2 * 6 * 15000 * 64 * 4


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ([(3, 4), (5, 6), (5, 2)], {}, "q has the depth 4 but k has 6"),
        ([(3, 4), (5, 4), (6, 2)], {}, "k has 5 keys but v has 6"),
        ([(4,), (5, 4), (5, 2)], {}, "must be .*length, depth"),
        ([(2, 3, 4), (3, 5, 4), (3, 5, 2)], {}, "broadcast"),
        ([(3, 4), (5, 4), (5, 2)], {"mask": np.ones((3, 4), bool)}, "the mask"),
        ([(3, 4), (5, 4), (5, 2)], {"mask": np.ones((3, 5), np.int64)}, "must be bool"),
    ],
)
def test_refusals(shapes, options, cause):
    with pytest.raises(ft.Error, match=f"attention: .*{cause}"):
        ft.attention(*(ft.input("", shape) for shape in shapes), **options)
