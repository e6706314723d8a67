"""Probabilistic max pooling: values, gradients, samples and refusals."""

import numpy as np
import pytest
from definitions import blocks, prob_max_pool
from harness import assert_close, declare, reference

import faltung as ft

# Each layout's axes, as positions in (batch, channel, row, column).
LAYOUTS = {"bc01": (0, 1, 2, 3), "b01c": (0, 2, 3, 1), "c01b": (1, 2, 3, 0)}
WINDOW = (2, 3)
UNITS, POOLED = (5, 3, 32, 30), (5, 3, 16, 10)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("top_down", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_and_gradients(layout, top_down, known, normal, run):
    def build(z, t, gp, gh):
        outputs = list(ft.prob_max_pool(z, WINDOW, t if top_down else None, layout=layout))
        return outputs + ft.vjp(outputs, [z, t], [gp, gh])

    z, t, gp, gh = arrays = [normal(*s, dtype="float64") for s in (UNITS, POOLED, POOLED, UNITS)]
    stored = [a.transpose(LAYOUTS[layout]) for a in arrays]
    results = [a.transpose(np.argsort(LAYOUTS[layout])) for a in reference(build, *stored)]
    p, h = prob_max_pool(z, t * top_down, WINDOW)
    mean = gp * p + (blocks(gh, WINDOW) * h).sum(-1)
    assert_close(results[0], p)
    assert_close(blocks(results[1], WINDOW), h)
    assert_close(blocks(results[2], WINDOW), h * (blocks(gh, WINDOW) + (gp - mean)[..., None]))
    assert_close(results[3], (1 - p) * mean * top_down)
    run(build, *(a.astype("float32") for a in stored), known=known, error=3e-6)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_channels(size, normal, run):
    z, t = normal(7, 30), normal(7, 30 // size)
    p, h = run(lambda z, t: list(ft.prob_max_pool_channels(z, size, t)), z, t)
    expected_p, expected_h = prob_max_pool(z[None, None], t[None, None], (1, size))
    assert_close(p, expected_p[0, 0], 1e-6)
    assert_close(h, expected_h.reshape(z.shape), 1e-6)
    if size == 1:
        assert_close([p, h], [1 / (1 + np.exp(-z - t))] * 2, 1e-6)


@pytest.mark.parametrize(
    ("z", "t", "h"),
    [
        ([0, np.log(2)], 0, [0.25, 0.5]),
        ([0, 0], np.log(0.5), [0.25, 0.25]),
        ([1000, 1000], 0, [0.5, 0.5]),
        ([1000, -1000], 0, [1, 0]),
        ([-1000, -1000], 0, [0, 0]),
        ([-1000, -1000], 1000, [1 / 3, 1 / 3]),
        ([0, 0], -1000, [0, 0]),
        ([-50, -50], 0, [np.exp(-50)] * 2),  # lost if p were 1 minus the off state
    ],
)
def test_by_hand(z, t, h, run):
    def build(z, t):
        p, h = ft.prob_max_pool(z, (1, 2), t)
        return [p, h]

    arrays = np.float32([[[z]]]), np.float32([[[[t]]]])
    results = run(build, *arrays)
    np.testing.assert_allclose(results[0].item(), sum(h), 1e-5)
    np.testing.assert_allclose(results[1].ravel(), h, 1e-5)
    gradients = run(lambda z, t: ft.grad(ft.sum(build(z, t)[1][..., 0]), [z, t]), *arrays)
    assert_close(gradients[0].ravel(), [h[0] * (1 - h[0]), -h[0] * h[1]], 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_samples(layout, normal, device):
    draws, order = 10_000, LAYOUTS[layout]
    z, t = normal(1, 2, 4, 6), normal(1, 2, 2, 2) - 2
    stored = [a.repeat(draws, 0).transpose(order) for a in (z, t)]
    inputs = declare(stored, known=False)
    outputs = ft.prob_max_pool(inputs[0], WINDOW, inputs[1], layout=layout, rng=ft.Random(1))
    f = ft.function(inputs, list(outputs), device=device)
    p, h, p_sample, h_sample = (a.transpose(np.argsort(order)) for a in f(*stored))
    assert set(np.unique(h_sample)) == {0, 1}
    np.testing.assert_array_equal(blocks(h_sample, WINDOW).sum(-1), p_sample)
    assert set(np.unique(p_sample)) == {0, 1}
    assert_close(p[:1], prob_max_pool(z, t, WINDOW)[0], 1e-6)
    assert abs(p_sample.mean(0) - p[0]).max() < 0.03
    assert abs(h_sample.mean(0) - h[0]).max() < 0.03

    few = [a.repeat(50, 0).transpose(order) for a in (z, t)]
    report = f.verify(*few)
    assert report.ok, report
    assert not np.array_equal(f(*few)[3], f(*few)[3])


def test_samples_are_the_references(normal, device):
    def draw(device):
        x = ft.input("z", z.shape)
        outputs = ft.prob_max_pool_channels(x, 4, rng=ft.Random(5))
        return ft.function([x], list(outputs[2:]), device=device)(z)

    z = normal(20, 24)
    for actual, expected in zip(draw(device), draw("reference"), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_one_step(layout, sampled, normal, device):
    arrays = [normal(*shape).transpose(LAYOUTS[layout]) for shape in (UNITS, POOLED)]
    z, t = declare(arrays, known=True)
    outputs = ft.prob_max_pool(z, WINDOW, t, layout=layout, rng=ft.Random(0) if sampled else None)
    steps = [step.op for step in ft.function([z, t], list(outputs), device=device).steps(*arrays)]
    # Sampling also draws its numbers, and advances their counter.
    assert sorted(steps) == (
        ["elementwise", "prob_max_pool", "random"] if sampled else ["prob_max_pool"]
    )


@pytest.mark.parametrize(
    ("build", "shapes", "cause"),
    [
        (lambda z: ft.prob_max_pool(z, WINDOW), [(1, 1, 5, 6)], "window.* divide"),
        (lambda z: ft.prob_max_pool(z, WINDOW), [(1, 1, 4, 7)], "window.* divide"),
        (lambda z: ft.prob_max_pool(z, WINDOW, layout="b01c"), [(1, 3, 6, 6)], "window.* divide"),
        (lambda z: ft.prob_max_pool_channels(z, 4), [(2, 6)], "window.* divide"),
        (lambda z, t: ft.prob_max_pool(z, WINDOW, t), [(1, 1, 4, 6), (1, 1, 2, 1)], "top_down"),
        (lambda z, t: ft.prob_max_pool(z, WINDOW, t), [(1, 2, 4, 6), (2, 1, 2, 2)], "top_down"),
        (lambda z, t: ft.prob_max_pool_channels(z, 2, t), [(2, 6), (2, 6)], "top_down"),
    ],
)
def test_sizes_that_do_not_fit(build, shapes, cause, normal, device):
    arrays = [normal(*shape) for shape in shapes]
    with pytest.raises(ft.ShapeError, match=cause):
        build(*declare(arrays, known=True))
    inputs = declare(arrays, known=False)
    f = ft.function(inputs, list(build(*inputs)), device=device)
    with pytest.raises(ft.ShapeError, match=cause):
        f(*arrays)


def test_bad_options():
    z = ft.input("z", (1, 1, 4, 4))
    with pytest.raises(ft.Error, match="not one of: bc01, b01c, c01b"):
        ft.prob_max_pool(z, 2, layout="nchw")
    with pytest.raises(ft.ShapeError, match="is empty"):
        ft.prob_max_pool(z, 0)
    with pytest.raises(ft.ShapeError, match="4 axes"):
        ft.prob_max_pool(z[0], 2)
