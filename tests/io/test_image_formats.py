"""load_image, against Pillow."""

import struct

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose
from PIL import Image, ImageOps, PngImagePlugin

import faltung as ft


def as_pillow_shows(path):
    return (
        np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")).transpose(2, 0, 1)
        / 255
    )


@pytest.fixture
def photo(rng):
    return Image.fromarray(rng.integers(0, 256, (37, 53, 4), np.uint8))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (53, 37))]}),
        ("GIF", "P", {"interlace": True}),
        (
            "GIF",
            "L",
            {"interlace": False, "save_all": True, "append_images": [Image.new("L", (53, 37))]},
        ),
        ("BMP", "RGB", {}),
        ("TIFF", "RGBA", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "L", {"compression": "tiff_adobe_deflate"}),
        ("TIFF", "1", {"compression": "group4"}),
    ],
)
def test_formats_whatever_their_names(photo, tmp_path, kind, mode, options):
    photo.convert("RGB" if mode != "RGBA" else mode).convert(mode).save(
        path := tmp_path / "a.jpg", kind, **options
    )
    assert_allclose(ft.load_image(path), as_pillow_shows(path), atol=1e-6)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ft.Error, match=r"a\.jpg: "):
        ft.load_image(path)


@pytest.mark.parametrize(
    ("bits", "compression", "pixels"),
    [
        (8, 1, [4, 7, 0, 0, 0, 3, 1, 2, 3, 0, 1, 9, 0, 1]),
        (4, 2, [4, 0x7A, 0, 0, 0, 4, 0x12, 0x34, 0, 1]),
        (16, 0, range(100, 116)),
    ],
)
def test_bmps_that_pillow_does_not_write(rng, tmp_path, bits, compression, pixels):
    palette = rng.bytes(64) if bits < 16 else b""
    start = 54 + len(palette)
    header = struct.pack(
        "<I4xIIiiHHI12xI4x",
        start + len(pixels),
        start,
        40,
        4,
        2,
        1,
        bits,
        compression,
        len(palette) // 4,
    )
    (tmp_path / "a").write_bytes(b"BM" + header + palette + bytes(pixels))
    assert_allclose(ft.load_image(tmp_path / "a"), as_pillow_shows(tmp_path / "a"), atol=1e-6)


def test_a_tiff_keeps_its_16_bits(rng, tmp_path):
    pixels = rng.integers(0, 4096, (5, 7), np.uint16)
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert_allclose(ft.load_image(tmp_path / "a.tif", 1)[0], pixels / 65535, rtol=1e-6)


@pytest.mark.parametrize("orientation", [3, 6, 7])
@pytest.mark.parametrize(
    ("kind", "place"), [("WEBP", "exif"), ("TIFF", "exif"), ("JPEG", "xmp"), ("WEBP", "xmp")]
)
def test_orientation(photo, tmp_path, kind, place, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    xmp = f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode()
    photo.convert("RGB").save(tmp_path / "a", kind, **{place: exif if place == "exif" else xmp})
    assert_allclose(ft.load_image(tmp_path / "a"), as_pillow_shows(tmp_path / "a"), atol=2 / 255)


def raw_profile(kind, data):
    digits = data.hex()
    lines = [digits[i : i + 72] for i in range(0, len(digits), 72)]
    return "\n".join(["", kind, f"{len(data):8}", *lines, ""])


@pytest.mark.parametrize(
    "place", ["eXIf", "prefixed", "exif", "APP1", "xmp", "iTXt", "TIFF", "JPEG twice", "element"]
)
def test_other_places_of_the_orientation(photo, tmp_path, place):
    exif, info, image = Image.Exif(), PngImagePlugin.PngInfo(), photo.convert("RGB")
    exif[0x0112] = 6
    block, xmp = exif.tobytes(), b'<rdf:Description tiff:Orientation="6"/>'
    kind, options = "PNG", {"pnginfo": info}
    if place in ("eXIf", "prefixed"):
        options = {"exif": block if place == "eXIf" else block[:6] + block}
    elif place in ("exif", "APP1", "xmp"):
        text = raw_profile(place, xmp if place == "xmp" else block)
        info.add_text(f"Raw profile type {place}", text, zip=True)
    elif place == "iTXt":
        info.add_itxt("XML:com.adobe.xmp", xmp.decode())
    elif place == "TIFF":
        kind, options = "TIFF", {"tiffinfo": {700: xmp}}
    elif place == "JPEG twice":
        kind, options = "JPEG", {"exif": block[:6] + block}
    else:
        kind, options = "JPEG", {"xmp": b"<tiff:Orientation>\n 6\n</tiff:Orientation>"}
    image.save(tmp_path / "turned", kind, **options)
    image.save(tmp_path / "plain", kind)
    expected = np.rot90(ft.load_image(tmp_path / "plain"), -1, (1, 2))
    assert_allclose(ft.load_image(tmp_path / "turned"), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_a_large_image_is_shrunk_while_it_is_decoded(tmp_path, kind):
    Image.fromarray(skimage.data.coffee()[:400, :600]).save(tmp_path / "a", kind, quality=95)
    expected = np.asarray(Image.open(tmp_path / "a").reduce(4)).transpose(2, 0, 1) / 255
    small = ft.load_image(tmp_path / "a", min_side=90)
    assert small.shape == (3, 100, 150)
    assert np.abs(small - expected).mean() < 0.015
    assert ft.load_image(tmp_path / "a", min_side=201).shape == (3, 400, 600)


@pytest.mark.parametrize(
    ("kind", "name"), [("AVIF", "AVIF"), ("JPEG2000", "JPEG 2000"), ("ICO", "icon")]
)
def test_a_format_that_is_not_read_is_named(photo, tmp_path, kind, name):
    photo.save(tmp_path / "a.jpg", kind)
    with pytest.raises(ft.Error, match=f"{name} image"):
        ft.load_image(tmp_path / "a.jpg")
