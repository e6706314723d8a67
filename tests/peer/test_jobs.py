"""`faltung run` beside Ultralytics, and `faltung train` on large photos."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from bench.fine_tuning import backbone
from bench.programs import export_yolo


@pytest.mark.parametrize("dynamic", [False, True])
def test_boxes_match_those_of_ultralytics(tmp_path, dynamic):
    export_yolo(tmp_path, dynamic)
    from ultralytics import YOLO

    photo, exif = Image.fromarray(skimage.data.coffee()), Image.Exif()
    exif[0x0112] = 6
    (folder := tmp_path / "photos").mkdir()
    photo.save(folder / "wide.png")
    photo.resize((701, 1333)).save(folder / "tall.png")
    photo.resize((1280, 854)).save(folder / "turned.jpg", exif=exif)
    theirs, worst = YOLO(tmp_path / "yolo11n.onnx"), 0
    for path in folder.iterdir():
        # Random weights give low scores. This keeps the best few, with a gap below the last.
        scores = theirs(path, conf=1e-6, max_det=12)[0].boxes.conf.numpy()
        count = 3 + np.argmax(scores[2:-1] / scores[3:])
        confidence = float(scores[count - 1 : count + 1].mean())
        expected = theirs(path, conf=confidence)[0].boxes
        command = [
            "faltung",
            "run",
            tmp_path / "yolo11n.onnx",
            path,
            f"--confidence={confidence}",
            "--json",
        ]
        boxes = json.loads(subprocess.check_output(command))["results"][0]["boxes"]
        assert sorted(each["class"] for each in boxes) == sorted(expected.cls.tolist())
        distances = abs(np.array([each["box"] for each in boxes])[:, None] - expected.xyxy.numpy())
        worst = max(worst, distances.max(2).min(0).max())
    print(f"\nthe worst corner is {worst:.2f} pixels off", end=" ")
    assert worst < 1


def test_large_photos_take_little_more_memory(tmp_path):
    peaks = []
    for size in (400, 300), (8000, 6000):
        for name in "coffee", "chelsea":
            (folder := tmp_path / str(size) / name).mkdir(parents=True)
            Image.fromarray(getattr(skimage.data, name)()).resize(size).save(
                folder / "0.jpg", quality=92
            )
            for i in range(1, 5):
                (folder / f"{i}.jpg").hardlink_to(folder / "0.jpg")
        command = ["faltung", "train", backbone("resnet18"), "--data", folder.parent, "--epochs=2"]
        with subprocess.Popen(
            [*command, "-o", tmp_path / "out.onnx"], stdout=subprocess.DEVNULL
        ) as job:
            status = Path(f"/proc/{job.pid}/status")
            peak = 0
            while job.poll() is None:
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status.read_text()))])
                time.sleep(0.01)
        assert job.returncode == 0
        peaks.append(peak / 1024)
    print("\npeak MB with small and with 48-megapixel photos:", np.round(peaks), end=" ")
    assert peaks[1] < 1.3 * peaks[0]
