"""Layers against NumPy, how they start, and how they are named."""

import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import faltung as ft
from faltung import nn


def compiled(layer, a, device="cpu", training=False):
    x = ft.input("x", ("n", *a.shape[1:]))
    return ft.function([x], layer(x, training=training), device=device)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


def test_a_network_against_numpy(rng, device):
    conv, dense = nn.Conv(3, 4, (3, 2), stride=(2, 1), padding=1), nn.Linear(24, 5)
    net = nn.Sequential(
        conv, ft.relu, nn.MaxPool(2), nn.Flatten(), nn.Dropout(), dense, ft.negative
    )
    a = rng.standard_normal((2, 3, 8, 5), np.float32)
    windows = sliding_window_view(np.pad(a, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 2), (2, 3))
    y = np.einsum("nchwij,mcij->nmhw", windows[:, :, ::2], conv.weight.value)
    y = np.maximum(y + conv.bias.value[:, None, None], 0).reshape(2, 4, 2, 2, 3, 2).max((3, 5))
    close(
        compiled(net, a, device)(a), -(y.reshape(2, -1) @ dense.weight.value.T + dense.bias.value)
    )


def test_conv_transpose_against_numpy(rng, device):
    layer = nn.ConvTranspose(4, 6, 3, rank=1, stride=2, groups=2, output_padding=1)
    a, w = rng.standard_normal((2, 4, 5), np.float32), layer.weight.value
    expected = np.zeros((2, 6, 12)) + layer.bias.value[:, None]
    for c, i in np.ndindex(4, 5):
        expected[:, c // 2 * 3 : c // 2 * 3 + 3, 2 * i : 2 * i + 3] += a[:, c, i, None, None] * w[c]
    close(compiled(layer, a, device)(a), expected)


def test_batch_norm_tracks_only_in_training(rng, device):
    layer = nn.BatchNorm(3, momentum=0.25, epsilon=0.01)
    layer.weight.value, layer.bias.value = scale, bias = rng.standard_normal((2, 3))
    batches = 2 * rng.standard_normal((3, 4, 3, 5), np.float32) + 1

    def normalized(a, mean, var):
        return (a - mean[:, None]) * (scale / np.sqrt(var + 0.01))[:, None] + bias[:, None]

    train, infer = (compiled(layer, batches[0], device, mode) for mode in (True, False))
    mean, var = np.zeros(3), np.ones(3)
    for a in batches:
        close(train(a), normalized(a, a.mean((0, 2)), a.var((0, 2))))
        mean += 0.25 * (a.mean((0, 2)) - mean)
        var += 0.25 * (a.var((0, 2), ddof=1) - var)
        close(infer(a), normalized(a, mean, var))
        close([layer.running_mean.value, layer.running_var.value], [mean, var])
    assert [p.name for p in layer.parameters.values()] == [layer.weight.name, layer.bias.name]


@pytest.mark.parametrize(
    "updates_for",
    [
        lambda w, loss: ft.optim.SGD([w], 0.1).updates(loss),
        lambda w, loss: {w: w - ft.grad(loss, w)},
        lambda w, loss: {w: w - ft.grad(ft.sum(ft.grad(loss, w)), w)},
        lambda w, loss: {w: w - ft.jvp(loss, w, np.ones(3))},
    ],
    ids=["optimizer", "grad", "second", "jvp"],
)
def test_statistics_move_in_a_step_that_returns_nothing(updates_for, rng, device):
    layer, x = nn.BatchNorm(3), ft.input("x", (8, 3))
    updates = updates_for(layer.bias, ft.sum(layer(x, training=True)))
    a = rng.standard_normal((8, 3), np.float32)
    ft.function([x], [], updates=updates, device=device)(a)
    close(layer.running_mean.value, 0.1 * a.mean(0))
    close(layer.running_var.value, 0.9 + 0.1 * a.var(0, ddof=1))


def test_dropout_draws_afresh_and_apart(rng, device):
    a = rng.standard_normal((100, 100), np.float32)
    first, second = (compiled(nn.Dropout(0.25), a, device, True) for _ in range(2))
    results = [first(a), first(a), second(a)]
    for y, other in zip(results, results[1:] + results[:1], strict=True):
        close(y[y != 0], a[y != 0] / 0.75)
        assert np.mean(y == 0) == pytest.approx(0.25, abs=0.02)
        assert np.mean((y == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.015)
    seeded = [compiled(nn.Dropout(rng=ft.Random(3)), a, device, True)(a) for _ in range(2)]
    np.testing.assert_array_equal(*seeded)


@pytest.mark.parametrize(
    ("init", "variance", "uniform"),
    [
        ("default", 1 / (3 * 180), True),
        ("kaiming_normal", 2 / 180, False),
        ("kaiming_uniform", 2 / 180, True),
        ("xavier_normal", 2 / (180 + 900), False),
        ("xavier_uniform", 2 / (180 + 900), True),
        ("zeros", 0, True),
    ],
)
def test_initialisers(init, variance, uniform):
    layer = nn.Conv(40, 100, 3, groups=2, init=init, rng=ft.Random(1))
    w, b = layer.weight.value, layer.bias.value
    assert np.mean(w**2) == pytest.approx(variance, rel=0.04)
    assert abs(w.mean()) <= 0.03 * variance**0.5
    assert (np.abs(w).max() <= 1.0001 * (3 * variance) ** 0.5) == uniform
    assert np.abs(b).max() == pytest.approx(180**-0.5 if init == "default" else 0, rel=0.1)


def test_layers_start_apart_unless_their_seeds_are_equal():
    def weights(rng):
        return nn.Linear(4, 4, rng=rng).weight.value.tobytes()

    shared = ft.Random(0)
    assert len({weights(None), weights(None), weights(shared), weights(shared)}) == 4
    assert weights(ft.Random(5)) == weights(ft.Random(5))


def test_names_do_not_depend_on_what_else_was_built():
    for _ in range(12):  # The process's own numbers pass a power of ten.
        second, tied = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        inner = nn.Sequential([second, nn.BatchNorm(2), tied])
        net = nn.Sequential(tied, inner, nn.Linear(2, 2, bias=False, name="head"))
        assert list(net.parameters) == [
            *("linear#1.weight", "linear#2.weight", "linear#2.bias"),
            *("batch_norm#1.weight", "batch_norm#1.bias", "head.weight"),
        ]
        assert net.parameters["linear#1.weight"] in {tied.weight}
        assert tied.bias is None
    assert len(nn.Linear(2, 2).parameters | nn.Linear(2, 2).parameters) == 4


def test_a_merge_that_would_drop_parameters_is_refused():
    a, b = (nn.Sequential(nn.Linear(2, 2)).parameters for _ in "ab")
    for merge in (operator.or_, operator.ior, lambda a, b: dict(a) | b, lambda a, b: a.update(b)):
        with pytest.raises(ft.Error, match=r'both have a parameter "linear#1\.weight"'):
            merge(a, b)
    assert list(a | a | nn.Linear(2, 2, name="c").parameters) == [*a, "c.weight", "c.bias"]


def test_a_layer_made_of_others_passes_training_on(rng):
    body = nn.Sequential(nn.BatchNorm(3))
    net = nn.Sequential(nn.Layer(lambda x, training: x + body(x, training), [body]))
    a = rng.standard_normal((6, 3), np.float32)
    close(compiled(net, a, training=True)(a), a + (a - a.mean(0)) / np.sqrt(a.var(0) + 1e-5))
    assert len(net.parameters) == 2


def test_a_layer_owns_the_parameters_that_it_is_given():
    gain = ft.parameter(2.0, "gain")
    net = nn.Sequential(nn.Layer(lambda x, training: gain * x, parameters=[gain]))
    loss = net(ft.constant(3.0))
    ft.function([], [], updates=ft.optim.SGD(net.parameters, 0.5).updates(loss))()
    assert (list(net.parameters), gain.value) == (["gain"], 0.5)


@pytest.mark.filterwarnings("error")
def test_a_layer_that_would_not_be_trained_is_noticed():
    x, listed, forgotten = ft.input("x", (1, 2)), nn.Linear(2, 2), nn.Linear(2, 2, name="lost")
    with pytest.raises(ft.Error, match=r'"lost\.weight" would not be trained'):
        nn.Layer(lambda h, _: listed(forgotten(h)), [listed])(x)
    for layer in (forgotten, nn.Dropout()):
        with pytest.warns(UserWarning, match="plain function"):
            nn.Sequential(listed, lambda h, layer=layer: h + layer(h))(x)
    assert (
        nn.Sequential(ft.relu, nn.Layer(lambda h, _: listed(h), [listed]))(forgotten(x)).ndim == 2
    )


def test_mistakes_are_named():
    class Block(nn.Layer):
        def __init__(self):
            super().__init__(lambda x, training: x, [])

    class Foreign:
        parameters = ()
        __call__ = staticmethod(ft.relu)

    x, norm = ft.input("x", (1, 3, 8, 8)), nn.BatchNorm(3)
    for build, error, message in [
        (lambda: nn.Conv(0, 4, 3), ft.ShapeError, "Conv: in_channels is 0"),
        (lambda: nn.Conv(3, 4, 3, groups=2), ft.ShapeError, "2 groups do not divide"),
        (lambda: nn.Conv(3, 4, (3, 3, 3)), ft.ShapeError, "kernel"),
        (lambda: nn.ConvTranspose(3, 4, 3, rank=4), ft.ShapeError, "rank is 4"),
        (lambda: nn.Conv(4, 4, 3, name="stem")(x), ft.ShapeError, '3 channels.*"stem"'),
        (lambda: nn.Linear(3, -1), ft.ShapeError, "out_features is -1"),
        (lambda: nn.Linear(3, 3, init="he"), ft.Error, "not one of: default"),
        (lambda: nn.BatchNorm(1)(x), ft.ShapeError, "batch_norm"),
        (lambda: nn.Dropout(1), ft.Error, "p is 1"),
        (lambda: nn.Sequential(*(nn.Linear(2, 2, name="a") for _ in "12")), ft.Error, '"a.bias"'),
        (lambda: nn.Sequential(nn.Flatten), TypeError, "nn.Layer.* the class .*Flatten itself"),
        (lambda: ft.function([x], [norm(x, True), norm(-x, True)]), ft.Error, "applied twice"),
        (lambda: nn.Sequential(Foreign()), TypeError, "no parameters"),
        (lambda: nn.Sequential(lambda x: None)(x), TypeError, "return an expression"),
        (lambda: ft.optim.Adam(norm), TypeError, "a layer's .parameters"),
        (lambda: ft.function([], [], updates=ft.optim.Adam(norm.parameters)), TypeError, "updates"),
        (lambda: ft.layer_norm(x, (8,)), ft.Error, "give the axes"),
        (lambda: ft.parameter([1.0], "float32"), TypeError, "dtype="),
        (lambda: ft.norm(x, 2), TypeError, "norm"),
        (Block, TypeError, "subclassed"),
    ]:
        with pytest.raises(error, match=message):
            build()
