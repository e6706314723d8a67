"""Convolutions worked by hand, and the transposed, unshared and separable ones."""

import itertools
from functools import partial

import numpy as np
import pytest
from definitions import Convolution
from harness import assert_close, case

import faltung as ft


def line(values):
    return np.array([[values]], "float64")


def grid(rank, paddings):
    names = ["stride", "dilation", "padding", "groups", "flip"]
    values = [[1, (2, 3, 1)[:rank]], [1, (2, 1, 2)[:rank]], paddings, [1, 2], [False, True]]
    return [dict(zip(names, each, strict=True)) for each in itertools.product(*values)]


def paddings(rank):
    return ["valid", "half", "full", "same", "causal", ((2, 0), (1, 3), (0, 1))[:rank]]


def per_channel(bias, rank):
    return bias.reshape(-1, *[1] * rank)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [21, 32, 43]),
        ({"flip": True}, [12, 23, 34]),
        ({"padding": "half"}, [10, 21, 32, 43, 4]),
        ({"padding": "same"}, [21, 32, 43, 4]),
        ({"padding": "same", "dilation": 2}, [20, 31, 42, 3]),
        ({"padding": "same", "stride": 4}, [21]),
        ({"padding": "causal", "dilation": 2}, [10, 20, 31, 42]),
        ({"padding": "full", "dilation": 2}, [10, 20, 31, 42, 3, 4]),
        ({"padding": 3, "stride": 3}, [0, 21, 4]),
    ],
    ids=str,
)
def test_by_hand(options, expected, run):
    y = run(partial(ft.conv, **options), line([1, 2, 3, 4]), line([1, 10]))
    assert_close(y, line(expected))


def test_gradients_by_hand(run):
    x, w, dy = line([1, 2, 3, 4, 5]), line([1, 10]), line([1, 100])
    dx = run(partial(ft.conv_input_grad, input_size=(5,), stride=2), dy, w)
    assert_close(dx, line([1, 10, 100, 1000, 0]))
    dw = run(partial(ft.conv_weight_grad, kernel_size=(2,), stride=2, flip=True), x, dy)
    assert_close(dw, line([402, 301]))


def test_transposed_by_hand(run):
    up, arrays = partial(ft.conv_transpose, stride=2), [line([1, 2, 3]), line([1, 1, 1])]
    assert_close(run(partial(up, padding="same"), *arrays), line([1, 1, 3, 2, 5, 3]))
    assert_close(run(partial(up, output_padding=1), *arrays), line([1, 1, 3, 2, 5, 3, 3, 0]))
    x, w = np.float64([[[1], [2]]]), np.arange(1.0, 5).reshape(2, 2, 1)
    y = run(partial(ft.conv_transpose, groups=2), x, w, np.float64([10, 20, 30, 40]))
    assert_close(y.ravel(), [11, 22, 36, 48])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed(rank, run, normal, some):
    size, kernel = np.array([6, 5, 4][:rank]), (3, 2, 2)[:rank]
    shapes = (2, 4, *size), (4, 3, *kernel)
    x, w = (normal(*shape, dtype="float64") for shape in shapes)
    for options, extra in some(itertools.product(grid(rank, paddings(rank)), [0, 1, 3]), 30):
        fixed = options["padding"] in ("same", "causal")
        extra = 0 if fixed else extra
        # Spread x over an unpadded output, add the extra at the end, and cut off the padding.
        scaled = Convolution(size * options["stride"], kernel, **options)
        whole = (size - 1) * scaled.stride + (np.array(kernel) - 1) * scaled.dilation + 1
        spread = Convolution(whole, kernel, **{**options, "padding": 0}).input_grad(x, w)
        before, after = np.transpose(scaled.pads)
        length = scaled.size if fixed else whole - before - after + extra
        spread = np.pad(spread, [(0, 0)] * 2 + [(0, 3)] * rank)
        bias = normal(3 * options["groups"], dtype="float64")
        expected = spread[(..., *map(slice, before, before + length))] + per_channel(bias, rank)
        with case(**options, output_padding=extra):
            build = partial(ft.conv_transpose, **options, output_padding=extra)
            assert_close(run(build, x, w, bias, error=1e-13), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unshared(rank, run, normal, some):
    size, kernel = (6, 4, 3)[:rank], (3, 2, 2)[:rank]
    for options, known in some(itertools.product(grid(rank, paddings(rank)), [True, False]), 12):
        conv = Convolution(size, kernel, **options)
        w = (6, *conv.output, 4 // options["groups"], *kernel)
        shapes = (2, 4, *size), w, (6, *conv.output)
        x, w, bias = (normal(*shape, dtype="float64") for shape in shapes)
        with case(**options, known=known):
            y = run(partial(ft.conv_unshared, **options), x, w, bias, known=known, error=1e-13)
            assert_close(y, conv.unshared(x, w) + bias)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_separable(rank, run, normal, some):
    size, kernel, ones = (6, 5, 4)[:rank], (3, 2, 2)[:rank], (1,) * rank
    for options, multiplier in some(itertools.product(grid(rank, paddings(rank)), [1, 3]), 20):
        mixed = 2 * multiplier // options["groups"]
        shapes = (2, 2, *size), (2 * multiplier, 1, *kernel), (4, mixed, *ones), (4,)
        x, depthwise, pointwise, bias = arrays = [normal(*s, dtype="float64") for s in shapes]
        filtered = Convolution(size, kernel, **{**options, "groups": 2}).forward(x, depthwise)
        mix = Convolution(filtered.shape[2:], ones, groups=options["groups"])
        with case(**options, multiplier=multiplier):
            y = run(partial(ft.conv_separable, **options), *arrays, known=True, error=1e-13)
            assert_close(y, mix.forward(filtered, pointwise) + per_channel(bias, rank))
