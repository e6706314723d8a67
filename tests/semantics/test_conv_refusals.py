"""Sizes that do not fit are refused: at build time if they are known, else at the call."""

import itertools

import numpy as np
import pytest
from definitions import Convolution
from harness import case, declare

import faltung as ft

SIZES_AND_KERNELS = [(1, 1), (1, 2), (2, 1), (4, 2), (4, 3), (7, 3), (9, 5)]
STRIDES_AND_DILATIONS = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (1, 3)]
WRONG_DY = "dy has spatial sizes .* but the convolution's output has"
NO_OUTPUT = "the kernel spans .* more than the padded input"


@pytest.fixture
def refused(device):
    def check(build, shapes, cause):
        arrays = [np.ones(shape, "float32") for shape in shapes]
        with pytest.raises(ft.ShapeError, match=cause):
            build(*declare(arrays, known=True))
        inputs = declare(arrays, known=False)
        f = ft.function(inputs, build(*inputs), device=device)
        with pytest.raises(ft.ShapeError, match=cause):
            f(*arrays)

    return check


def passes(**options):
    return [
        lambda x, w, dy: ft.conv(x, w, **options),
        lambda x, w, dy: ft.conv_input_grad(dy, w, x.shape[2:], **options),
        lambda x, w, dy: ft.conv_weight_grad(x, dy, w.shape[2:], **options),
    ]


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(("i", "k"), SIZES_AND_KERNELS)
def test_dy_has_exactly_the_outputs_shape(i, k, rank, refused, run, normal):
    x, w = (1, 2, *[i] * rank), (3, 2, *[k] * rank)
    paddings = ["valid", "half", "full", (0, 2, 1)[:rank]]
    for padding, (stride, dilation) in itertools.product(paddings, STRIDES_AND_DILATIONS):
        options = {"padding": padding, "stride": stride, "dilation": dilation}
        output = np.array(Convolution(x[2:], w[2:], **options).output)
        with case(**options):
            if output.min() <= 0:
                for build in passes(**options):
                    refused(build, [x, w, (1, 3, *output.clip(0))], NO_OUTPUT)
                continue
            for build in passes(**options)[1:]:
                arrays = normal(*x), normal(*w), normal(1, 3, *output)
                run(build, *arrays, known=True)
                run(build, *arrays)
                # All axes are off, and then the last alone.
                for off, axes in itertools.product(
                    [-3, -1, 1, 2], [1, np.eye(rank, dtype=int)[-1]]
                ):
                    if (wrong := output + off * axes).min() >= 0:
                        refused(build, [x, w, (1, 3, *wrong)], WRONG_DY)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("padding", ["valid", "half", "full"])
@pytest.mark.parametrize("extent", [8, 9, 12])
def test_dy_larger_than_the_input(extent, padding, rank, refused, run, normal):
    shapes = [(1, 1, *[size] * rank) for size in (7, 3, extent)]
    for build in passes(padding=padding)[1:]:
        if (padding, extent) == ("full", 9):
            run(build, *(normal(*shape) for shape in shapes))
        else:
            refused(build, shapes, WRONG_DY)


def test_channels_batches_and_groups_must_match(refused):
    conv, input_grad, weight_grad = passes()
    refused(conv, [(1, 3, 5), (2, 4, 3), (1, 2, 3)], "x has 3 channels but w expects 4")
    refused(input_grad, [(1, 4, 5), (2, 4, 3), (1, 5, 3)], "dy has 5 channels but w expects 2")
    refused(weight_grad, [(1, 4, 5), (2, 4, 3), (2, 2, 3)], "x has a batch of 1 but dy has 2")
    for build in passes(groups=2):
        refused(build, [(1, 4, 5), (3, 2, 3), (1, 3, 3)], "2 groups do not divide the 3 output")
    refused(ft.conv, [(1, 4, 5), (2, 4, 3), (1,)], "the bias has the shape")
    refused(ft.conv_unshared, [(1, 4, 5), (2, 4, 4, 3)], "w has the shape")


@pytest.mark.parametrize("option", ["stride", "dilation", "groups"])
def test_a_zero_option_is_named(option):
    x, w, dy = (ft.input("a", (1, 1, size)) for size in (5, 3, 3))
    for build in passes(**{option: 0}):
        with pytest.raises(ft.ShapeError, match=f"{option} is"):
            build(x, w, dy)
