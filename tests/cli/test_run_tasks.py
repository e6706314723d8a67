"""`faltung run` on folders, and with detectors and segmenters."""

import csv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import faltung as ft

NAMES = """{1: "cook's knife", 0: 'heron'}"""
# Centre, size and two scores. The second repeats the first, and the last is too weak.
CANDIDATES = np.float32(
    [
        [32, 32, 16, 8, 0.1, 0.9],
        [33, 32, 16, 8, 0.1, 0.8],
        [32, 32, 16, 8, 0.5, 0.1],
        [9, 9, 4, 4, 0.2, 0.1],
    ]
)


def giving(*outputs, shape=(1, 3, 64, 64), **metadata):
    x = ft.input("x", shape)
    ft.save("model.onnx", [x], [x.max() * 0 + np.float32(y) for y in outputs], metadata=metadata)
    return "model.onnx"


def picture(path, size=(128, 64), **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (90, 90, 90)).save(path, **options)
    return path


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


LAYOUTS = {
    "columns": CANDIDATES.T,
    "rows": CANDIDATES,
    "objectness": np.insert(CANDIDATES, 4, 0.5, axis=1) * [1, 1, 1, 1, 1, 2, 2],
    "decided": [[24, 28, 40, 36, 0.9, 1], [24, 28, 40, 36, 0.5, 0], [0] * 6],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_are_in_the_pictures_pixels(cli, layout):
    model = giving([LAYOUTS[layout]], task="detect", names=NAMES)
    (result,) = cli.json("run", model, picture("wide.png"))["results"]
    assert result["boxes"] == [
        {"class": 1, "label": "cook's knife", "score": pytest.approx(0.9), "box": [48, 24, 80, 40]},
        {"class": 0, "label": "heron", "score": 0.5, "box": [48, 24, 80, 40]},
    ]
    assert "80.0     40.0  cook's knife" in cli.text("run", model, "wide.png")


def test_the_task_and_the_thresholds_can_be_given(cli):
    exif = Image.Exif()
    exif[0x0112] = 6
    words = "run", giving([CANDIDATES.T]), picture("turned.jpg", exif=exif), "--task", "detect"

    def boxes(*flags):
        return [each["box"] for each in cli.json(*words, *flags)["results"][0]["boxes"]]

    assert boxes("--confidence", 0.6) == [[16, 56, 48, 72]]
    assert len(boxes("--iou", 0.95)) == 3
    assert boxes("--preprocess", "resize")[0] == [24, 56, 40, 72]


def test_an_unknown_layout_is_refused_or_left_as_it_is(cli):
    model = giving(np.ones((1, 9, 3)), task="detect", names=NAMES)
    cli.refuses(["run", model, picture("a.png"), "--task", "detect"], "layout", "2 classes")
    result = cli.run("run", model, "a.png")
    assert result.returncode == 0 and "layout" in result.stderr and "[1,9,3]" in result.stdout
    fractions = giving([CANDIDATES.T / [[64], [64], [64], [64], [1], [1]]])
    cli.refuses(["run", fractions, "a.png", "--task", "detect"], "fractions")


def test_no_error_advises_a_preprocessing(cli, models):
    assert "imagenet" not in cli.refuses(
        ["run", models.classifier(), picture("a.png")], "--preprocess"
    )


@pytest.mark.parametrize("source", ["flags", "metadata"])
def test_resize_with_a_mean_and_a_deviation(cli, rng, source):
    photo = Image.fromarray(rng.integers(0, 256, (50, 70, 3), np.uint8))
    photo.save("a.png")
    settings = {"preprocess": "resize", "mean": "0.5,0.4,0.3", "std": "[0.25]"}
    flags = [f"--{key}={value}" for key, value in settings.items() if source == "flags"]
    metadata = {f"faltung.{key}": value for key, value in settings.items() if not flags}
    x = ft.input("x", (1, 3, 20, 24))
    ft.save("model.onnx", [x], [x], metadata=metadata)
    planes = [
        each.convert("F").resize((24, 20), Image.Resampling.BILINEAR) for each in photo.split()
    ]
    expected = (np.array(planes) / 255 - [[[0.5]], [[0.4]], [[0.3]]]) / 0.25
    assert_allclose(cli.output("model.onnx", "a.png", *flags)[0], expected, atol=1e-5)
    for mean, cause in ("123,117,104", "divide"), ("0.5,0.5", "2 values"), ("half", "numbers"):
        cli.refuses(["run", "model.onnx", "a.png", "--mean", mean], cause)


def test_a_letterbox_of_free_size_is_padded_to_its_stride(cli):
    x = ft.input("x", (1, 3, "h", "w"))
    ft.save("model.onnx", [x], [x], metadata={"imgsz": "[96, 96]", "stride": "32"})
    y = cli.output("model.onnx", picture("a.png", (192, 80)), "--preprocess", "letterbox")
    assert y.shape == (1, 3, 64, 96)
    assert_allclose(255 * y[0, 0, :, 7], [114] * 12 + [90] * 40 + [114] * 12, atol=1e-3)


@pytest.mark.parametrize("classes", [1, 3])
def test_a_mask_has_the_pictures_size(cli, rng, classes):
    scores = rng.standard_normal((classes, 8, 8), np.float32)
    flags = "--task", "segment", "--preprocess", "resize", "-o", "out", "--draw", "drawn"
    (result,) = cli.json("run", giving([scores]), picture("a.png", (50, 30)), *flags)["results"]
    large = [Image.fromarray(each).resize((50, 30), Image.Resampling.BILINEAR) for each in scores]
    expected = np.argmax(large, 0) if classes > 1 else np.array(large[0]) > 0
    assert_array_equal(np.load(result["mask"]["file"]), expected)
    assert [each["pixels"] for each in result["mask"]["classes"]] == list(
        np.bincount(expected.ravel())
    )
    is_grey = (np.asarray(Image.open(result["drawing"])) == 90).all(2)
    assert_array_equal(is_grey[24:], expected[24:] == 0)


def test_instances_give_boxes_and_a_mask(cli):
    prototype = np.where(np.arange(16) < 8, 1, -1) * np.ones((1, 1, 16, 1))
    model = giving(
        [[[32], [32], [16], [8], [0], [0.9], [2]]], prototype, task="segment", names=NAMES
    )
    (result,) = cli.json("run", model, picture("a.png"), "-o", "out")["results"]
    expected = np.full((64, 128), -1)
    expected[24:40, 48:64] = 1
    assert_array_equal(np.load(result["mask"]["file"]), expected)
    assert len(result["boxes"]) == 1


def test_a_folder_gives_a_table_and_drawings(cli):
    for name in "=1+1.png", 'a/say "hi", twice.webp', "a/img.jpg", "b/img.bmp":
        picture(f"photos/{name}")
    Path("photos/b/broken.jpg").write_bytes(b"\xff\xd8\xff")
    Path("photos/phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    model = giving([CANDIDATES.T[:, :1]], task="detect", names="['a', '=cmd()']")
    result = cli.run("run", model, "photos", "--csv", "boxes.csv", "--draw", "drawn")
    assert result.returncode == 2
    assert "phone.heic: HEIC images are not read" in result.stderr
    rows = table("boxes.csv")
    assert [row["label"] for row in rows] == ["'=cmd()"] * 3 + ["", "'=cmd()"]
    assert (rows[2]["file"], rows[2]["right"]) == ('photos/a/say "hi", twice.webp', "80")
    assert "cut short" in rows[3]["error"]
    assert {"a_img.png", "b_img.png"} < {path.name for path in Path("drawn").iterdir()}
    drawn = np.asarray(Image.open("drawn/a_img.png"))
    assert (drawn[39, 48:80] != 90).any(1).all() and (drawn[28:36, 52:76] == 90).all()
    cli.refuses(["run", model, "photos/b/img.bmp", "--csv", "photos/b/img.bmp"], "overwrite")


def test_a_classifier_takes_its_labels_from_another_makers_key(cli):
    model = giving([[-1, 2]], shape=(1, 3, 64, 128), names=NAMES)
    printed = cli.text("run", model, picture("photos/a.png"), "--top", 2)
    assert printed.index("cook's knife") < printed.index("heron")
    cli.text("run", model, "photos", "--csv", "classes.csv")
    assert [(row["label"], row["score"]) for row in table("classes.csv")] == [("cook's knife", "2")]


def test_drawings_overwrite_no_picture_and_are_not_run(cli):
    model = giving([CANDIDATES.T], task="detect")
    picture("photos/a.png")
    cli.refuses(["run", model, picture("photos/a.jpg"), "--draw", "photos"], "overwrite")
    for _ in range(2):
        assert len(cli.json("run", model, "photos", "--draw", "photos/drawn")["results"]) == 2


def test_a_binary_mask_has_one_label_and_a_nan_costs_one_file(cli):
    x = ft.input("x", (1, 3, 64, 128))
    ft.save(
        "model.onnx", [x], [x[:, :1] / x.max()], metadata={"task": "segment", "names": "['cell']"}
    )
    picture("photos/b.png")
    Image.new("RGB", (128, 64)).save("photos/a.png")
    assert cli.run("run", "model.onnx", "photos", "--csv", "areas.csv").returncode == 2
    black, grey = table("areas.csv")
    assert "NaN" in black["error"] and (grey["label"], grey["pixels"]) == ("cell", "8192")
