"""Softmax, cross-entropy, the norms and resizing, against their definitions."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from definitions import resize_matrix
from harness import assert_close, case, reference

import faltung as ft

ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.fixture
def follows(run):
    """The reference must give `expected` in float64, and the device the reference's in float32."""

    def check(build, arrays, expected):
        assert_close(reference(build, *arrays, known=False), expected, 1e-11)
        run(build, *(a.astype("float32") if a.dtype.kind == "f" else a for a in arrays))

    return check


def log_softmax(z, axis):
    return z - np.logaddexp.reduce(z, axis, keepdims=True)


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(axis, scale, rng, follows):
    z = scale * rng.standard_normal((3, 5, 17))
    follows(partial(ft.softmax, axis=axis), [z], np.exp(log_softmax(z, axis)))
    follows(partial(ft.log_softmax, axis=axis), [z], log_softmax(z, axis))


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("shape", [(3, 17), (2, 5, 3, 4)], ids=str)
def test_cross_entropy(shape, scale, rng, follows):
    def gradient(z, labels):
        return ft.grad(ft.sum(ft.cross_entropy(z, labels)), [z])[0]

    z = scale * rng.standard_normal(shape)
    ids = rng.integers(0, shape[1], z[:, 0].shape)
    one_hot = np.moveaxis(np.eye(shape[1])[ids], -1, 1)
    soft = rng.random(shape)  # These do not sum to 1.
    for labels, y in [(ids, one_hot), (soft, soft)]:
        follows(ft.cross_entropy, [z, labels], -(y * log_softmax(z, 1)).sum(1))
        follows(gradient, [z, labels], np.exp(log_softmax(z, 1)) * y.sum(1, keepdims=True) - y)


def test_leaky_relu(rng, follows):
    x = rng.standard_normal((3, 17))
    follows(ft.leaky_relu, [x], np.maximum(x, 0.01 * x))
    follows(partial(ft.leaky_relu, negative_slope=-2), [x], np.maximum(x, -2 * x))


def test_norm_and_its_gradient_at_zero(rng, follows):
    x = rng.standard_normal((3, 17))
    x[1] = 0
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    follows(partial(ft.norm, axis=1, keepdims=True), [x], lengths)
    follows(
        lambda x: ft.grad(ft.sum(ft.norm(x, axis=1)), x), [x], x / np.where(lengths, lengths, 1)
    )


def test_softmax_and_cross_entropy_by_hand(run):
    z = np.float32([[0, np.log(3), -np.inf]])
    assert_close(run(ft.softmax, z), [[0.25, 0.75, 0]], 1e-6)
    assert_close(run(ft.cross_entropy, z, np.int64([0])), [np.log(4)], 1e-6)
    assert_close(run(ft.cross_entropy, z, np.float32([[2, 0, 0]])), [np.log(16)], 1e-6)


@pytest.mark.parametrize("bad", [-100, -1, 3])
def test_cross_entropy_names_a_bad_class_id(bad, device):
    z, ids = ft.input("z", (2, 3)), ft.input("ids", (2,), "int64")
    loss = ft.sum(ft.cross_entropy(z, ids))
    for output in (loss, ft.grad(loss, z)):
        with pytest.raises(ft.Error, match=f"class id {bad}, but there are 3 classes"):
            ft.function([z, ids], output, device=device)(np.ones((2, 3)), [0, bad])


@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("shape", [(5, 6), (2, 6, 7), (2, 6, 3, 5)], ids=str)
def test_norms(shape, offset, rng, follows):
    def normalized(x, axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    x = offset + rng.standard_normal(shape)
    scale, bias, mean, var = vectors = [*rng.standard_normal((3, 6)), 0.5 + rng.random(6)]
    scale, bias, mean, var = (v.reshape(6, *[1] * (x.ndim - 2)) for v in vectors)
    expected = normalized(x, (0, *range(2, x.ndim))) * scale + bias
    follows(ft.batch_norm, [x, *vectors[:2]], expected)
    follows(ft.batch_norm, [x, *vectors], (x - mean) / np.sqrt(var + 1e-5) * scale + bias)
    expected = normalized(x.reshape(len(x), 2, -1), 2).reshape(shape) * scale + bias
    follows(lambda x, *rest: ft.group_norm(x, 2, *rest), [x, *vectors[:2]], expected)
    for axis in range(1, x.ndim):
        scale, bias = rng.standard_normal((2, *shape[axis:]))
        expected = normalized(x, tuple(range(axis, x.ndim))) * scale + bias
        follows(partial(ft.layer_norm, axis=axis), [x, scale, bias], expected)


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, coordinates, rng, follows):
    x = rng.standard_normal((2, 3, 5, 8))
    targets = [("size", (10, 16)), ("size", (3, 11)), ("size", (1, 4)), ("scale", (0.7, 1.5))]
    roundings = ROUNDINGS if mode == "nearest" else ROUNDINGS[:1]
    for (key, target), rounding in itertools.product(targets, roundings):
        matrices = []
        for i, value in zip(x.shape[2:], target, strict=True):
            scale = Fraction(value, i) if key == "size" else Fraction(str(value))
            matrices.append(resize_matrix(i, int(i * scale), scale, mode, coordinates, rounding))
        options = {key: target, "mode": mode, "coordinates": coordinates, "rounding": rounding}
        with case(**options):
            follows(partial(ft.resize, **options), [x], matrices[0] @ x @ matrices[1].T)


def test_resize_by_hand(follows):
    line, linear = np.float64([[[0, 3]]]), partial(ft.resize, mode="linear")
    for coordinates, expected in [
        ("half_pixel", [0, 0.75, 2.25, 3]),
        ("asymmetric", [0, 1.5, 3, 3]),
        ("align_corners", [0, 1, 2, 3]),
    ]:
        follows(partial(linear, size=(4,), coordinates=coordinates), [line], [[expected]])
    # The scale is the one given, not that of the rounded sizes.
    image = np.arange(1.0, 9).reshape(1, 1, 2, 4)
    follows(partial(linear, scale=0.6), [image], [[[[8 / 3, 13 / 3]]]])
    # Halfway between samples, the Catmull-Rom weights are (-1, 9, 9, -1) / 16.
    cubic = partial(ft.resize, size=(7,), mode="cubic", coordinates="align_corners", cubic_a=-0.5)
    follows(cubic, [np.float64([[[0, 16, 0, 0]]])], [[[0, 9, 16, 9, 0, -1, 0]]])
