"""Random numbers: their stream, when it advances, and their distributions."""

import math

import numpy as np
import pytest
from definitions import philox
from harness import assert_close

import faltung as ft

DISTRIBUTIONS = ["uniform", "normal", "truncated_normal", "bernoulli"]


def drawing(name, shape, seed=7, arguments=(), **options):
    return ft.function([], getattr(ft.Random(seed), name)(shape, *arguments), **options)


def test_the_definition_gives_the_published_answers():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    ones = [0xFFFFFFFF] * 4
    assert philox(ones, ones[:2]) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize("seed", [0, 7, 2**64 - 2**33 + 5])
def test_the_stream_is_philox(seed, device):
    for where in ("reference", device):
        random = ft.Random(seed)
        f = ft.function([], [random.uniform((3, 23)), random.uniform((3, 23))], device=where)
        for call in range(3):
            for stream, values in enumerate(f()):
                key = seed % 2**32, seed >> 32
                words = np.ravel([philox((block, 0, stream, call), key) for block in range(18)])
                np.testing.assert_array_equal(values.ravel(), (words[:69] >> 8) / 2**24)


@pytest.mark.parametrize("shape", [(3, 4), (50, 70, 12)], ids=str)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_one_seed_gives_one_stream_everywhere(name, shape, device):
    def two_calls(**options):
        x = ft.input("x", [None] * len(shape))
        f = ft.function([x], getattr(ft.Random(7), name)(x.shape), **options)
        if options["device"] != "reference":
            report = f.verify(np.zeros(shape))
            assert report.ok, report
        return np.array([f(np.zeros(shape)), f(np.zeros(shape))])

    values = two_calls(device=device, threads=1)
    assert not np.array_equal(*values)
    assert_close(values, two_calls(device="reference"), 2e-6)
    for threads in (2, 5):
        np.testing.assert_array_equal(two_calls(device=device, threads=threads), values)


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("name", "arguments", "cdf", "mean", "std", "bounds"),
    [
        ("uniform", (-1, 3), lambda x: (x + 1) / 4, 1, 4 / math.sqrt(12), (-1, 3)),
        ("normal", (1, 2), lambda x: normal_cdf((x - 1) / 2), 1, 2, (-11, 13)),
        (
            "truncated_normal",
            (1, 2),
            lambda x: (normal_cdf((x - 1) / 2) - normal_cdf(-2)) / (1 - 2 * normal_cdf(-2)),
            *(1, 2 * 0.879626, (-3, 5)),
        ),
    ],
)
def test_distributions(name, arguments, cdf, mean, std, bounds, device):
    n = 100_000
    x = drawing(name, (n,), arguments=arguments, device=device)().astype("float64")
    assert bounds[0] <= x.min() < x.max() <= bounds[1]
    limit = 4 / math.sqrt(n)
    assert abs(x.mean() - mean) < limit * std
    assert abs(x.std() - std) < limit * std
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < limit
    # Kolmogorov and Smirnov's statistic, at a level of 0.001.
    assert abs(cdf(np.sort(x)) - np.arange(n) / n).max() < 1.95 / math.sqrt(n)


def test_bernoulli(device):
    p = np.float32([0, 0.1, 0.5, 1])
    x = drawing("bernoulli", (100_000, 4), arguments=[p], device=device)()
    assert set(np.unique(x)) == {0, 1}
    assert_close(x.mean(0, dtype="float64"), p, 0.005)
    assert (x[:, 0].max(), x[:, 3].min()) == (0, 1)


def test_a_value_and_its_gradient_share_one_draw(normal, device):
    x = ft.input("x", (None,))
    y = x * ft.Random(3).bernoulli(x.shape)
    f = ft.function([x], [y, *ft.grad(ft.sum(y), [x])], device=device)
    data = normal(200)
    (first, mask), (second, next_mask) = f(data), f(data)
    np.testing.assert_array_equal([first, second], [data * mask, data * next_mask])
    assert not np.array_equal(mask, next_mask)


def test_functions_that_share_a_source_advance_it_together(device):
    u = ft.Random(7).uniform((9,))
    f, g = (ft.function([], u, device=device) for _ in range(2))
    alone = drawing("uniform", (9,), device=device)
    np.testing.assert_array_equal([f(), g(), f()], [alone(), alone(), alone()])


@pytest.mark.parametrize("look", ["steps", "explain", "profile", "verify"])
def test_looking_inside_draws_nothing(look, device):
    f, untouched = (drawing("normal", (9,), device=device) for _ in range(2))
    for _ in range(2):
        getattr(f, look)()
        np.testing.assert_array_equal(f(), untouched())
