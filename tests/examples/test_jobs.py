"""The U-Net and the detector."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import faltung as ft

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_unet_learns_and_the_command_runs_it(tmp_path):
    printed = run(sys.executable, EXAMPLES / "unet.py", tmp_path)
    assert float(re.match(r"[\d.]+", printed)[0]) > 95
    words = "run", tmp_path / "unet.onnx", tmp_path / "shapes.png", "--json"
    (result,) = json.loads(run("faltung", *words))["results"]
    assert result["mask"]["shape"] == [240, 240]
    assert [each["label"] for each in result["mask"]["classes"]] == ["background", "disc", "square"]


def test_the_detector_gives_boxes_in_each_pictures_pixels(tmp_path):
    candidates = np.float32(
        [[32, 32, 16, 8, 0.1, 0.9], [33, 32, 16, 8, 0.2, 0.8], [9, 9, 4, 4, 0.1, 0]]
    )
    x = ft.input("x", (1, 3, 64, 64))
    ft.save(tmp_path / "yolo.onnx", [x], [x.max() * 0 + candidates.T[None]])
    (tmp_path / "photos").mkdir()
    for name, size in ("tall", (64, 128)), ("wide", (128, 64)):
        Image.new("RGB", size).save(tmp_path / "photos" / f"{name}.jpg")
    printed = run(
        sys.executable, EXAMPLES / "detect.py", tmp_path / "yolo.onnx", tmp_path / "photos"
    )
    assert printed.splitlines() == [
        "tall.jpg: class 1, score 0.90, box [16, 56, 48, 72]",
        "wide.jpg: class 1, score 0.90, box [48, 24, 80, 40]",
    ]
