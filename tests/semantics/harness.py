import contextlib

import numpy as np

import faltung as ft


def declare(arrays, known):
    """An input for each array. Unless `known`, every size is an unknown of its own."""
    return [
        ft.input(f"x{i}", a.shape if known else [None] * a.ndim, a.dtype)
        for i, a in enumerate(arrays)
    ]


def reference(build, *arrays, known=True):
    inputs = declare(arrays, known)
    return ft.function(inputs, build(*inputs), device="reference")(*arrays)


def relative_error(actual, expected):
    """norm(difference) / norm(expected). What is not finite must match exactly."""
    actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    difference = np.linalg.norm(actual[finite] - expected[finite])
    return difference / max(np.linalg.norm(expected[finite]), 1e-100)


def assert_close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def case(**settings):
    """Names the case of a grid in whatever goes wrong with it."""
    try:
        yield
    except BaseException as error:
        raise AssertionError(f"{settings}: {error}") from error
