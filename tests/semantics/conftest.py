"""What the operations mean, on the device that `--device` names."""

import numpy as np
import pytest
from harness import declare, relative_error

import faltung as ft


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def some(request, rng):
    """Takes a seeded sample of a grid's cases, or all of them under `--full`."""

    def take(cases, count):
        cases = list(cases)
        if request.config.getoption("--full") or len(cases) <= count:
            return cases
        return [cases[i] for i in sorted(rng.choice(len(cases), count, replace=False))]

    return take


@pytest.fixture
def normal(rng):
    return lambda *shape, dtype="float32": rng.standard_normal(shape).astype(dtype)


@pytest.fixture
def run(device):
    """Gives `build`'s results on the device, once they have passed two checks.

    `verify` runs with NaN in every buffer beforehand, so that an element left unwritten shows.
    The reference device runs the whole graph, and must agree within `error`.
    """

    def checked(build, *arrays, known=False, error=2e-5, **options):
        inputs = declare(arrays, known)
        outputs = build(*inputs)
        f = ft.function(inputs, outputs, device=device, **options)
        report = f.verify(*arrays)
        assert report.ok, report
        results = f(*arrays)
        expected = ft.function(inputs, outputs, device="reference")(*arrays)
        pairs = (results, expected) if isinstance(results, list) else ([results], [expected])
        for i, (result, value) in enumerate(zip(*pairs, strict=True)):
            assert (result.shape, result.dtype) == (value.shape, value.dtype), f"output {i}"
            if value.dtype.kind == "f":
                assert relative_error(result, value) <= error, f"output {i}"
            else:
                np.testing.assert_array_equal(result, value, f"output {i}")
        return results

    return checked
