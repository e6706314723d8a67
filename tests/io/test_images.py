"""Writing images, against Pillow, and what the image functions refuse."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import faltung as ft


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.png"


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 5, 7), (5, 7)])
def test_save_image(shape, path, rng):
    floats = 0.5 + 0.5 * rng.standard_normal(shape)
    levels = np.round(255 * floats.clip(0, 1)).astype(np.uint8)
    for image, expected in [(floats, levels), (levels, levels), (levels > 99, 255 * (levels > 99))]:
        ft.save_image(path, image)
        with Image.open(path) as saved:
            assert_array_equal(np.atleast_3d(saved).transpose(2, 0, 1), expected.reshape(-1, 5, 7))


def test_a_refused_image_leaves_the_old_file(path):
    path.write_text("old")
    for image, cause in [
        (np.zeros((5, 7, 3)), "1 or 3, height, width"),
        (np.zeros((0, 7)), "1 or 3, height, width"),
        (np.zeros((5, 7), np.int64), "not int64"),
        (np.full((5, 7), np.nan), "NaN"),
    ]:
        with pytest.raises(ft.Error, match=f"image.png.*{cause}"):
            ft.save_image(path, image)
    with pytest.raises(ft.Error, match="only PNG"):
        ft.save_image(path.with_suffix(".jpg"), np.zeros((5, 7)))
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC")]
)
def test_load_image_names_what_a_file_is_instead(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(ft.Error, match=cause):
        ft.load_image(path)


def test_preprocess_imagenet_refuses_levels_up_to_255(rng):
    with pytest.raises(ft.Error, match="divide by 255"):
        ft.preprocess_imagenet(rng.uniform(0, 255, (3, 30, 40)))
