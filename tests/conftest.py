import zlib

import numpy as np
import pytest


@pytest.fixture(params=["reference", "cpu"])
def device(request):
    return request.param


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that tests/semantics runs on")
    parser.addoption("--full", action="store_true", help="run whole grids, not seeded samples")
