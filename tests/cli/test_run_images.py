"""`faltung run` on JPEG and PNG files, against Pillow."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from skimage import data

ANY_SIZE = ["n", 3, "h", "w"]
# Two builds of libjpeg may round differently.
TOLERANCE = {"PNG": 1e-6, "JPEG": 2.1 / 255}


@pytest.fixture
def photo():
    return Image.fromarray(data.chelsea()[100:137, 150:203])


def planes(image):
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)[None] / 255


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ["1", "L", "LA", "RGB", "RGBA", "P"]],
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "P", {"bits": 4}),
        *[("JPEG", mode, {}) for mode in ["L", "RGB", "CMYK"]],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0, "exif": b"Exif\0\0II*\0\xff\xff\xff\xff"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_reads_every_kind_of_image_whatever_its_name(cli, models, photo, kind, mode, options):
    image = photo.convert(mode)
    if mode in {"LA", "RGBA"}:
        image.putalpha(photo.getchannel("B"))
    if mode == "CMYK":
        image = Image.merge("CMYK", (*image.split()[:3], photo.getchannel("B")))
    image.save("my photo.NPY", kind, **options)
    with Image.open("my photo.NPY") as saved:
        expected = planes(saved)
    assert_allclose(
        cli.output(models.identity(ANY_SIZE), "my photo.NPY"), expected, atol=TOLERANCE[kind]
    )


def write_png(path, samples, colour_type, interlaced):
    """Pillow writes neither 16-bit colour nor interlacing."""
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    passes = [*passes, (1, 2, 0, 1)] if interlaced else [(0, 1, 0, 1)]
    rows = [row for y, dy, x, dx in passes for row in samples[y::dy, x::dx]]
    height, width, _ = samples.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, interlaced),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows)),
        b"IEND",
    ]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("interlaced", [0, 1])
@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_keeps_all_sixteen_bits(cli, models, rng, colour_type, channels, interlaced):
    samples = rng.integers(0, 65536, (9, 11, channels))
    write_png("deep.png", samples, colour_type, interlaced)
    y = cli.output(models.identity([1, "h", "w", min(channels, 3)]), "deep.png")
    assert_allclose(y, samples[None, ..., :3] / 65535, atol=1e-7)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "endian"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_turns_a_photo_upright(cli, models, photo, kind, endian, orientation):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F] = "A camera"
    exif[0x0112] = orientation
    photo.save("photo", kind, exif=exif.tobytes())
    with Image.open("photo") as saved:
        expected = planes(ImageOps.exif_transpose(saved))
    assert_allclose(cli.output(models.identity(ANY_SIZE), "photo"), expected, atol=TOLERANCE[kind])


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True})]
)
def test_refuses_a_damaged_image(cli, models, photo, kind, options):
    words = ["run", models.identity(ANY_SIZE), "photo"]
    photo.save("photo", kind, **options)
    whole = Path("photo").read_bytes()
    for length in [10, len(whole) // 2, len(whole) - 20]:
        Path("photo").write_bytes(whole[:length])
        cli.refuses(words, "photo: ", "cut short")
    Path("photo").write_bytes(whole[:-100] + whole[-16:])
    cli.refuses(words, "photo: ", kind)


def test_ignores_what_a_phone_appends(cli, models, photo):
    photo.save("photo.jpg")
    Path("motion.jpg").write_bytes(Path("photo.jpg").read_bytes() + b"\0\0\0\x18ftypmp42" * 50)
    model = models.identity(ANY_SIZE)
    assert_array_equal(cli.output(model, "motion.jpg"), cli.output(model, "photo.jpg"))


def test_fits_the_models_channels_layout_and_type(cli, models, photo):
    photo.save("photo.png")
    colour = np.asarray(photo)
    grey = colour @ [0.299, 0.587, 0.114] / 255
    for shape, dtype, expected in [
        (["n", 37, 53, 3], "float32", colour[None] / 255),
        (["n", "c", "h", "w"], "float64", planes(photo)),
        ([3, 37, 53], "float32", planes(photo)[0]),
        (["h", "w", 3], "uint8", colour),
        ([1, 1, 37, 53], "float32", grey[None, None]),
        (["n", 37, 53], "float32", grey[None]),
    ]:
        y = cli.output(models.identity(shape, dtype), "photo.png")
        assert y.dtype == dtype
        assert_allclose(y, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "flags", "causes"),
    [
        ([1, 3, 32, 32], "float32", [], ["37 high and 53 wide", "--preprocess"]),
        ([1, 5, 37, 53], "float32", [], ["1 or 3 channels"]),
        ([1, 10], "float32", [], ["1 or 3 channels"]),
        ([8, 3, 37, 53], "float32", [], ["batch"]),
        (ANY_SIZE, "int64", [], ["floats or uint8"]),
        (ANY_SIZE, "uint8", ["--preprocess", "imagenet"], ["gives floats"]),
    ],
)
def test_refuses_an_image_that_does_not_fit(cli, models, photo, shape, dtype, flags, causes):
    photo.save("photo.png")
    cli.refuses(["run", models.identity(shape, dtype), "photo.png", *flags], "photo.png", *causes)


@pytest.mark.parametrize(
    ("size", "crop", "resized", "corner"),
    [
        ((451, 300), ("h", "w"), (384, 256), (80, 16)),
        ((301, 453), (224, 224), (256, 385), (16, 80)),
        ((60, 45), (299, 299), (454, 341), (78, 21)),
        ((451, 300), (28, 70), (80, 53), (5, 12)),
    ],
)
def test_preprocesses_as_torchvision_does(cli, models, size, crop, resized, corner):
    image = Image.fromarray(data.chelsea()).resize(size)
    image.save("photo.png")
    y = cli.output(models.identity([1, 3, *crop]), "photo.png", "--preprocess", "imagenet")

    height, width = (224, 224) if crop == ("h", "w") else crop
    box = (*corner, corner[0] + width, corner[1] + height)
    bands = [band.convert("F").resize(resized, Image.Resampling.BILINEAR) for band in image.split()]
    pixels = np.stack([np.asarray(band.crop(box)) for band in bands], -1) / 255
    expected = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_allclose(y, expected.transpose(2, 0, 1)[None], atol=1e-5)


def test_refuses_to_preprocess_an_array(cli, models):
    np.save("x.npy", np.ones((1, 3, 4, 4)))
    words = ["run", models.identity(ANY_SIZE), "x.npy", "--preprocess", "imagenet"]
    cli.refuses(words, "x.npy", "applies to JPEG and PNG")
