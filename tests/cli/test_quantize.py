"""faltung quantize"""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image


@pytest.fixture
def photos(rng):
    for i in range(16):
        path = Path(f"data/{'ab'[i % 2]}/{i}.{['png', 'jpg', 'JPEG'][i % 3]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 16 * i + 16, (40, 50, 3), np.uint8)).save(path)
    Path("data/.DS_Store").write_bytes(b"\0")
    return ["--data", "data", "--preprocess", "imagenet", "-o", "int8.onnx"]


def test_from_pictures(cli, models, photos):
    path = models.classifier()
    Path("data/notes.txt").write_text("text")
    result = cli.run("quantize", path, *photos)
    assert result.returncode == 0 and "skipped data/notes.txt" in result.stderr
    for part in "2 of 2 layers", "on 14 samples", "on 2 other samples", "ms in float", "stem":
        assert part in result.stdout
    picture = "data/a/6.png", "--preprocess", "imagenet"
    before, after = cli.output(path, *picture), cli.output("int8.onnx", *picture)
    assert 0 < np.linalg.norm(after - before) < 0.03 * np.linalg.norm(before)
    assert "uint8 by int8" in cli.text("explain", "int8.onnx")
    assert "ok:" in cli.text("verify", "int8.onnx", *picture)


def test_options_and_json(cli, models, photos):
    report = cli.json(
        "quantize", models.classifier(), *photos, "--keep-float", "stem", "--samples", 8
    )
    assert (report["calibrated_on"], report["checked_on"]) == (7, 1)
    assert {each["name"]: each["is_quantized"] for each in report["layers"]} == {
        "stem": False,
        "logits": True,
    }
    assert report["outputs"][0]["error"] < 0.05 and report["ms"] > 0 and report["float_ms"] > 0


def test_arrays_for_several_inputs(cli, models, rng):
    nodes = [
        helper.make_node("Sub", ["a", "b"], ["d"]),
        helper.make_node("MatMul", ["d", "w"], ["y"]),
    ]
    stored = {"w": rng.standard_normal((6, 5), np.float32)}
    path = models.save(nodes, {"a": [1, 6], "b": [1, 6]}, {"y": [1, 5]}, stored)
    words = ["quantize", path, "--data", "data", "-o", "int8.onnx"]
    Path("data/a").mkdir(parents=True)
    np.save("data/a/all.npy", rng.standard_normal((24, 6)))
    cli.refuses(words, "data/b: there is no such folder")
    Path("data/b").mkdir()
    np.save("data/b/all.npy", rng.standard_normal((24, 6)))
    assert cli.json(*words)["calibrated_on"] == 21
    np.save("data/b/more.npy", np.zeros(6))
    cli.refuses(words, 'the sample "more" has no file for input "a"')


def test_refusals_leave_the_old_file(cli, models):
    path = models.classifier()
    words = ["quantize", path, "--data", "data", "-o", "int8.onnx"]
    Path("int8.onnx").write_text("old")
    cli.refuses(words, "data: cannot read this folder")
    Path("data").mkdir()
    cli.refuses(words, "data: it holds no samples")
    np.save("data/bad.npy", np.full((3, 32, 32), np.nan))
    cli.refuses(words, "data/bad.npy", "is NaN")
    cli.refuses([*words, "--preprocess", "imagenet"], "holds only arrays")
    cli.refuses([*words[:-1], path], path)
    assert Path("int8.onnx").read_text() == "old"
