"""Convolution's three passes over a grid of shapes, strides, dilations and paddings."""

import itertools
from functools import partial

import pytest
from definitions import Convolution
from harness import assert_close, case, reference

import faltung as ft

# The shapes of x and w.
SHAPES = [
    ((8, 1, 6), (5, 1, 2)),
    ((2, 1, 7), (2, 1, 3)),
    ((6, 2, 11), (1, 2, 1)),
    ((1, 5, 9), (4, 5, 4)),
    ((8, 1, 6, 6), (5, 1, 2, 2)),
    ((8, 1, 8, 8), (4, 1, 3, 3)),
    ((2, 1, 7, 7), (2, 1, 3, 3)),
    ((6, 1, 10, 11), (1, 1, 2, 3)),
    ((2, 1, 6, 5), (4, 1, 1, 3)),
    ((1, 5, 9, 9), (4, 5, 3, 2)),
    ((2, 1, 5, 5, 5), (2, 1, 2, 2, 2)),
    ((1, 2, 7, 5, 6), (1, 2, 2, 1, 3)),
]
# These go by the number of spatial axes.
STRIDES = {1: [1, 2, 4], 2: [(1, 1), (2, 2), (2, 4)], 3: [(1, 1, 1), (2, 2, 2), (1, 2, 3)]}
DILATIONS = {1: [1, 2], 2: [(1, 1), (1, 2), (2, 1)], 3: [(1, 1, 1), (1, 2, 1), (2, 1, 2)]}
PADDINGS = {1: [0, 5, ((2, 0),)], 2: [(0, 0), (1, 1), (5, 5), (5, 2)], 3: [(0, 0, 0), (2, 2, 3)]}
NAMED_PADDINGS = ["valid", "half", "full", "same", "causal"]
# The error that each algorithm may make, relative to the result's norm.
ERRORS = {"auto": 2e-5, "direct": 3e-6, "gemm": 3e-6}


def grid(rank):
    names = ["stride", "dilation", "padding", "flip"]
    values = [STRIDES[rank], DILATIONS[rank], NAMED_PADDINGS + PADDINGS[rank], [False, True]]
    return [dict(zip(names, each, strict=True)) for each in itertools.product(*values)]


def operands(normal, x, w, options, dtype="float32"):
    """x, w and dy, and then an incoming gradient shaped like each."""
    dy = (x[0], w[0], *Convolution(x[2:], w[2:], **options).output)
    return [normal(*shape, dtype=dtype) for shape in (x, w, dy) * 2]


def passes_and_gradients(x, w, dy, gx, gw, gy, **options):
    y = ft.conv(x, w, **options)
    dx = ft.conv_input_grad(dy, w, x.shape[2:], **options)
    dw = ft.conv_weight_grad(x, dy, w.shape[2:], **options)
    gradients = ft.vjp([y], [x, w], [gy]), ft.vjp([dx], [dy, w], [gx]), ft.vjp([dw], [x, dy], [gw])
    return [y, dx, dw, *itertools.chain(*gradients)]


def by_definition(x, w, dy, gx, gw, gy, **options):
    conv = Convolution(x.shape[2:], w.shape[2:], **options)
    return [
        *(conv.forward(x, w), conv.input_grad(dy, w), conv.weight_grad(x, dy)),
        *(conv.input_grad(gy, w), conv.weight_grad(x, gy)),
        *(conv.forward(gx, w), conv.weight_grad(gx, dy)),
        *(conv.input_grad(dy, gw), conv.forward(x, gw)),
    ]


@pytest.mark.parametrize(("x", "w"), SHAPES, ids=str)
def test_the_reference_follows_the_definition(x, w, normal, some):
    for options, known in some(itertools.product(grid(len(x) - 2), [True, False]), 60):
        with case(**options, known=known):
            arrays = operands(normal, x, w, options, "float64")
            results = reference(partial(passes_and_gradients, **options), *arrays, known=known)
            for result, expected in zip(results, by_definition(*arrays, **options), strict=True):
                assert_close(result, expected)


@pytest.mark.parametrize("algorithm", ERRORS)
@pytest.mark.parametrize(("x", "w"), SHAPES, ids=str)
def test_the_device_agrees_with_the_reference(x, w, algorithm, normal, some, run):
    for options, known in some(itertools.product(grid(len(x) - 2), [True, False]), 80):
        with case(**options, known=known):
            build = partial(passes_and_gradients, **options, algorithm=algorithm)
            run(build, *operands(normal, x, w, options), known=known, error=ERRORS[algorithm])


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("channels", "filters", "groups"), [(4, 6, 2), (3, 3, 3), (3, 6, 3)])
def test_groups(channels, filters, groups, rank, normal, some, run):
    x, w = (2, channels, *(7, 6, 5)[:rank]), (filters, channels // groups, *(3, 2, 2)[:rank])
    for options, algorithm in some(itertools.product(grid(rank), ERRORS), 12):
        options = {**options, "groups": groups}
        with case(**options, algorithm=algorithm):
            arrays = operands(normal, x, w, options, "float64")
            build = partial(passes_and_gradients, **options, algorithm=algorithm)
            results = run(build, *arrays, error=1e-13)
            for result, expected in zip(results, by_definition(*arrays, **options), strict=True):
                assert_close(result, expected)


@pytest.mark.parametrize(("size", "kernel"), [((6,), (2,)), ((6, 6), (2, 2)), ((5,) * 3, (2,) * 3)])
@pytest.mark.parametrize(("n", "c", "m"), [(0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_an_empty_operand_gives_zeros(n, c, m, size, kernel, normal, run):
    arrays = operands(normal, (n, c, *size), (m, c, *kernel), {})
    shapes = [result.shape for result in by_definition(*arrays)]
    for algorithm, known, flip in itertools.product(ERRORS, [True, False], [True, False]):
        with case(algorithm=algorithm, known=known, flip=flip):
            build = partial(passes_and_gradients, algorithm=algorithm, flip=flip)
            results = run(build, *arrays, known=known)
            assert [result.shape for result in results] == shapes
            assert not any(result.any() for result in results)
