import numpy as np
import pytest

import faltung as ft


@pytest.fixture
def sample(rng):
    """Makes signed random arrays. Integers are never zero, so that they can divide."""

    def make(*shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return rng.standard_normal(shape).astype(dtype)
        if dtype == "bool":
            return rng.random(shape) < 0.5
        return (rng.integers(1, 100, shape) * rng.choice([-1, 1], shape)).astype(dtype)

    return make


@pytest.fixture
def agree(device):
    """Checks `build(expressions)` against an array, with the inputs' sizes known and unknown."""

    def check(build, arrays, expected):
        expected = np.asarray(expected)
        for known in (True, False):
            # A size that is to broadcast must be known.
            shapes = [[n if known or n == 1 else None for n in a.shape] for a in arrays]
            inputs = [ft.input(f"x{i}", shapes[i], a.dtype) for i, a in enumerate(arrays)]
            output = build(*inputs)
            result = ft.function(inputs, output, device=device)(*arrays)
            assert output.dtype == expected.dtype
            assert not known or output.shape == expected.shape
            if expected.dtype.kind == "f":
                tolerance = {2: 2e-3, 4: 2e-5, 8: 1e-12}[expected.itemsize]
                np.testing.assert_allclose(result, expected, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(result, expected, strict=True)

    return check
