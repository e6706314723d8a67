"""Max, average and sum pooling and their gradients, against windows listed one by one."""

import itertools
from functools import partial

import numpy as np
import pytest
from definitions import pool, pool_windows
from harness import assert_close, case, reference

import faltung as ft

POOLS = [("max", {}), ("sum", {}), ("avg", {}), ("avg", {"count_include_pad": False})]
# Window, stride, padding and dilation of one axis.
AXES = list(itertools.product([1, 2, 3], [1, 2, 3], [(0, 0), (1, 1), (0, 1), (2, 0)], [1, 2]))


def with_gradient(x, dy, f):
    y = f(x)
    return [y, *ft.vjp([y], [x], [dy])]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("kind", "own"), POOLS, ids=str)
def test_pools(kind, own, rank, run, rng, some):
    size = (8, 7, 5)[:rank]
    for first, ceil_mode in some(itertools.product(AXES, [False, True]), 120 // rank**2):
        settings = [first] + [AXES[i] for i in rng.choice(len(AXES), rank - 1)]
        axes = [
            pool_windows(i, k, s, [p], d, ceil_mode)
            for i, (k, s, p, d) in zip(size, settings, strict=True)
        ]
        if not all(data for axis in axes for data, _ in axis):
            continue  # A window of padding alone has neither a maximum nor a mean.
        window, stride, padding, dilation = zip(*settings, strict=True)
        options = {"stride": stride, "padding": padding, "dilation": dilation}
        f = partial(
            getattr(ft, f"{kind}_pool"), window=window, ceil_mode=ceil_mode, **options, **own
        )
        # So few values that most windows hold a tie.
        x = rng.integers(-3, 2, (2, 3, *size)).astype("float64")
        dy = rng.standard_normal((2, 3, *map(len, axes)))
        build, known = partial(with_gradient, f=f), rng.random() < 0.5
        with case(window=window, ceil_mode=ceil_mode, **options, known=known):
            y, dx = reference(build, x, dy, known=known)
            expected_y, expected_dx = pool(kind, x, axes, dy, **own)
            assert_close(y, expected_y)
            assert_close(dx, expected_dx)
            run(build, x.astype("float32"), dy.astype("float32"), known=known, error=3e-6)


@pytest.mark.parametrize(
    ("f", "x", "y", "dx"),
    [
        (lambda x: ft.max_pool(x, 2), [5, 5, 1, 2, 9], [5, 2], [1, 0, 0, 1, 0]),
        (lambda x: ft.max_pool(x, 2, stride=1), [1, 7, 7], [7, 7], [0, 2, 0]),
        (lambda x: ft.max_pool(x, 2, padding=1), [-1, -2], [-1, -2], [1, 1]),
        (lambda x: ft.max_pool(x, 2, padding=1), [-np.inf] * 2, [-np.inf] * 2, [1, 1]),
        (lambda x: ft.max_pool(x, 1, stride=2, ceil_mode=True), [1, 2, 3, 4], [1, 3], [1, 0, 1, 0]),
        (lambda x: ft.max_pool(ft.pad(x, [(0, 0), (0, 0), (1, 0)]), 2), [-1], [0], [0]),
        (lambda x: ft.avg_pool(x, 2, ceil_mode=True), [1, 2, 3], [1.5, 3], [0.5, 0.5, 1]),
        (lambda x: ft.avg_pool(x, 2, padding=1), [2, 4], [1, 2], [0.5, 0.5]),
        (lambda x: ft.sum_pool(x, 2, stride=1, dilation=2), [1, 2, 4, 8], [5, 10], [1, 1, 1, 1]),
    ],
)
def test_by_hand(f, x, y, dx, run):
    results = run(
        partial(with_gradient, f=f), np.float32([[x]]), np.ones((1, 1, len(y)), "float32")
    )
    assert [result.ravel().tolist() for result in results] == [y, dx]


def test_a_nan_comes_out_of_any_tap_and_channel(run, normal):
    x = normal(4, 19, 2, 2)
    for tap, channel in itertools.product(range(4), range(19)):
        poisoned = x.copy()
        poisoned[tap, channel].flat[tap] = np.nan
        y = run(partial(ft.max_pool, window=2), poisoned)
        assert np.argwhere(np.isnan(y)).tolist() == [[tap, channel, 0, 0]]
