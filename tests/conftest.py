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
    parser.addoption("--one-in", type=int, default=1, help="run a fixed sample of the tests")


def pytest_collection_modifyitems(config, items):
    """Each test function keeps its first case, and its others are sampled."""
    seen = set()

    def is_kept(item):
        is_first = item.function not in seen
        seen.add(item.function)
        return is_first or zlib.crc32(item.name.encode()) % config.getoption("--one-in") == 0

    items[:] = filter(is_kept, items)
