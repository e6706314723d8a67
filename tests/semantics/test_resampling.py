"""Antialiased resizing against Pillow, and grid_sample against SciPy."""

from functools import partial

import numpy as np
import pytest
from harness import assert_close
from PIL import Image
from scipy import ndimage

import faltung as ft


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("size", [(5, 7), (1, 40), (16, 9)])
@pytest.mark.parametrize(("mode", "kernel"), [("linear", "BILINEAR"), ("cubic", "BICUBIC")])
def test_antialiasing_is_pillows(mode, kernel, size, known, normal, run):
    x = normal(17, 23)
    resize = partial(ft.resize, size=size, mode=mode, cubic_a=-0.5, antialias=True)
    expected = Image.fromarray(x).resize(size[::-1], Image.Resampling[kernel])
    assert_close(run(resize, x, known=known), np.asarray(expected), 1e-5)


@pytest.mark.parametrize("image", [(6,), (5, 7), (3, 1, 4)])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("linear", 1)])
def test_grid_sample(mode, order, padding, align_corners, image, normal, run):
    x, grid = normal(2, 3, *image), 1.5 * normal(2, *[4] * len(image), len(image))
    options = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    result = run(partial(ft.grid_sample, **options), x, grid)

    share, sizes = (grid[..., ::-1] + 1.0) / 2, np.array(image)
    points = np.moveaxis(share * (sizes - 1) if align_corners else share * sizes - 0.5, -1, 1)
    mirror = "mirror" if align_corners else "reflect"
    outside = {"zeros": "grid-constant", "border": "nearest", "reflection": mirror}[padding]
    sample = partial(ndimage.map_coordinates, order=order, mode=outside)
    assert_close(result, [[sample(plane, points[n]) for plane in x[n]] for n in range(2)], 1e-5)


def test_grid_sample_far_outside_reads_nothing(run):
    x, grid = (
        np.full((1, 1, 2), np.inf, "float32"),
        np.float32([[[3], [-1e30], [np.inf], [np.nan]]]),
    )
    for mode in "nearest", "linear":
        result = run(partial(ft.grid_sample, mode=mode), x, grid)
        np.testing.assert_array_equal(result, [[[0, 0, 0, np.nan]]])
