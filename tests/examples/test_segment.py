"""The C++ segmentation example, on photos of several sizes, against NumPy and Pillow."""

import subprocess

import numpy as np
from PIL import Image

import faltung as ft


def test_each_photo_gets_its_mask(tmp_path, rng):
    # Three classes, scored at half the resolution.
    weights = rng.standard_normal((3, 3, 1, 1), np.float32)
    x = ft.input("x", (1, 3, "h", "w"))
    ft.save(tmp_path / "model.onnx", [x], [ft.conv(x - 0.5, weights, stride=2)])
    sizes = {tmp_path / "wide.png": (20, 34), tmp_path / "tall.png": (31, 16)}
    photos = {path: rng.integers(0, 256, (*size, 3), np.uint8) for path, size in sizes.items()}
    for path, pixels in photos.items():
        Image.fromarray(pixels).save(path)
    subprocess.run(["segment", tmp_path / "model.onnx", *photos], check=True)

    for path, pixels in photos.items():
        scores = np.einsum("mc,hwc->mhw", weights[..., 0, 0], pixels[::2, ::2] / 255 - 0.5)
        planes = [Image.fromarray(plane.astype(np.float32)) for plane in scores]
        full = [plane.resize(sizes[path][::-1], Image.Resampling.BILINEAR) for plane in planes]
        with Image.open(f"{path}.mask.png") as mask:
            np.testing.assert_array_equal(mask, np.array([0, 128, 255])[np.argmax(full, 0)])
