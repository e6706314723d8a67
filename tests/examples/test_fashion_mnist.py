"""On a slice of the data, both examples learn, and ONNX Runtime agrees about what they save."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
DATA = Path("/usr/share/datasets/fashion-mnist")
COUNT = 1000


@pytest.fixture
def test_set(tmp_path):
    """Writes the slice to tmp_path, and gives its test images and labels."""
    test = []
    for kind, header, size in [("images-idx3", 16, 28 * 28), ("labels-idx1", 8, 1)]:
        for part in ("train", "t10k"):
            name = f"{part}-{kind}-ubyte.gz"
            with gzip.open(DATA / name) as whole:
                content = whole.read(header + COUNT * size)
            (tmp_path / name).write_bytes(gzip.compress(content, 1))
        test.append(np.frombuffer(content, np.uint8, offset=header))
    return test


@pytest.mark.parametrize(
    ("program", "data_flag"),
    [
        ([sys.executable, ROOT / "examples/fashion_mnist.py"], ["--data"]),
        ([ROOT / "build/dev/bin/fashion_mnist"], []),
    ],
    ids=["python", "cpp"],
)
def test_it_learns_and_saves(program, data_flag, test_set, tmp_path):
    model = tmp_path / "model.onnx"
    printed = subprocess.check_output([*program, model, *data_flag, tmp_path], text=True)
    accuracy = float(re.findall(r"accuracy ([\d.]+)%", printed)[-1])
    assert accuracy > 60

    onnx.checker.check_model(model, full_check=True)
    images = test_set[0].reshape(-1, 1, 28, 28) / np.float32(255)
    (logits,) = onnxruntime.InferenceSession(model).run(None, {"image": images})
    assert 100 * np.mean(logits.argmax(1) == test_set[1]) == pytest.approx(accuracy, abs=0.15)


def losses(folder, *options):
    program = [sys.executable, ROOT / "examples/fashion_mnist.py", folder / "model.onnx"]
    printed = subprocess.check_output([*program, "--data", folder, *options], text=True)
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]


@pytest.mark.usefixtures("test_set")
@pytest.mark.parametrize(
    ("options", "tolerance"), [("--device opencl", 0.02), ("--math bfloat16", 0.05)]
)
def test_it_follows_the_cpus_float32_losses(options, tolerance, tmp_path, monkeypatch):
    monkeypatch.setenv("FALTUNG_BFLOAT16", "plain")
    expected = losses(tmp_path)
    assert len(expected) == 2
    assert losses(tmp_path, *options.split()) == pytest.approx(expected, rel=tolerance)
