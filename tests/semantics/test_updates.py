"""Parameters, and the updates that a call applies to them."""

import numpy as np
import pytest
from harness import assert_close, reference

import faltung as ft


def test_updates_are_simultaneous_and_follow_the_outputs(device):
    a, b = ft.parameter(np.float32([0])), ft.parameter(np.float32([1]))
    fibonacci = ft.function([], a, updates={a: b, b: a + b}, device=device)
    assert np.ravel([fibonacci() for _ in range(7)]).tolist() == [0, 1, 1, 2, 3, 5, 8]
    ft.function([], [], updates={a: b, b: a}, device=device)()
    assert (a.value.item(), b.value.item()) == (21, 13)


def test_an_update_may_read_its_parameter_in_any_order(normal, device):
    start = normal(40, 40)
    w = ft.parameter(start)
    ft.function([], [], updates={w: w.transpose()[::-1] + w}, device=device)()
    np.testing.assert_array_equal(w.value, start.T[::-1] + start)


def test_an_update_keeps_no_hold_on_the_callers_arrays(device):
    x, w = ft.input("x", (2,)), ft.parameter(np.zeros(2, "float32"))
    given = np.float32([1, 2])
    result = ft.function([x], x, updates={w: x}, device=device)(given)
    given[0] = result[1] = 9
    assert w.value.tolist() == [1, 2]


def test_other_functions_see_updates_and_assignments(normal, device):
    def layer(x, w, scale):
        return ft.conv(x, w, padding=1) * scale[:, None, None]

    data = normal(1, 16, 8, 8)
    x, w, scale = (
        ft.input("x", data.shape),
        ft.parameter(normal(16, 16, 3, 3)),
        ft.parameter(normal(16)),
    )
    f = ft.function([x], layer(x, w, scale), device=device)
    negate = ft.function([], [], updates={w: -w}, device=device)
    before = f(data)
    negate()
    assert_close(f(data), -before, 1e-6)
    scale.value = normal(16)
    assert_close(f(data), reference(layer, data, w.value, scale.value), 5e-4)


def test_a_failed_call_changes_nothing(device):
    def make():
        x, ids = ft.input("x", (None,)), ft.input("ids", (None,), "int64")
        count, w = ft.parameter(np.int64([0])), ft.parameter(np.float32([1, 2, 3]))
        y = ft.take(w + ft.Random(0).uniform((3,)), ids)
        return (
            ft.function([x, ids], y, updates={count: count + 1, w: w + x}, device=device),
            count,
            w,
        )

    (f, count, w), (untouched, _, _) = make(), make()
    good = np.float32([1, 1, 1]), np.int64([2])
    with pytest.raises(ft.ShapeError):
        f(good[0][:2], good[1])
    with pytest.raises(ft.Error, match="out of range"):
        f(good[0], np.int64([3]))
    assert (count.value.tolist(), w.value.tolist()) == ([0], [1, 2, 3])
    assert f(*good) == untouched(*good)
    assert (count.value.tolist(), w.value.tolist()) == ([1], [2, 3, 4])


def test_updates_that_do_not_fit(device):
    x, w = ft.input("x", (None,)), ft.parameter(np.float32([1, 2]), "w")
    for updates, error, cause in [
        ({w: w[:1]}, ft.ShapeError, '"w" has the shape'),
        ({w: w.astype("float64")}, ft.Error, '"w" is float64, not float32'),
        ([(w, w + 1), (w, w + 2)], ft.Error, "given twice"),
    ]:
        with pytest.raises(error, match=cause):
            ft.function([x], x, updates=updates, device=device)
    with pytest.raises(ft.ShapeError, match='"w" has the shape'):
        ft.function([x], x, updates={w: x}, device=device)(np.ones(3))
    assert w.value.tolist() == [1, 2]
