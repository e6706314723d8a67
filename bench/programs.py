"""Whole programs, on ONNX Runtime and under `python -m faltung.onnxruntime`."""

import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

from . import user_programs
from .deployed_networks import yolo
from .models import BUILD, cached
from .networks import Network
from .report import Results, progress, table, times
from .stages import PHOTOS, gliding_tone
from .timing import Settings

RUNTIMES = {"faltung.onnxruntime": ["-m", "faltung.onnxruntime"], "onnxruntime": []}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
WORDS = """the of and to in is that for it as with was on be by at this have from or one had not but
what all were when there can an your which their said if will each about how out many then them
these some would make like into time look more write number people water first long little"""


def text_picture(lines: list[str], size: int) -> Image.Image:
    font = ImageFont.load_default(size)
    width = max(int(font.getlength(line)) for line in lines)
    picture = Image.new("RGB", (width + 2 * size, size * (2 * len(lines) + 1)), "white")
    for i, line in enumerate(lines):
        ImageDraw.Draw(picture).text((size, size * (2 * i + 1)), line, "black", font)
    return picture


def export_yolo(folder: Path, dynamic: bool = False) -> None:
    """Ultralytics' own export, of random weights."""
    network = Network("YOLO11n", yolo, (3, 640, 640)).seeded()
    from ultralytics import YOLO

    model = YOLO("yolo11n.yaml")
    weights = network.state_dict().values()
    model.model.load_state_dict(dict(zip(model.model.state_dict(), weights, strict=True)))
    model.model.pt_path = str(folder / "yolo11n.pt")
    model.export(format="onnx", simplify=False, dynamic=dynamic)


def write_data(folder: Path) -> None:
    """Each page has a size of its own, and lines of many lengths."""
    rng = np.random.default_rng(0)
    for i in range(20):
        lines = [
            " ".join(rng.choice(WORDS.split(), rng.integers(2, 11)))
            for _ in range(rng.integers(8, 25))
        ]
        text_picture(lines, int(rng.integers(16, 26))).save(folder / f"page{i:02}.png")
    for i in range(100):
        text_picture([rng.choice(WORDS.split())], int(rng.integers(24, 40))).save(
            folder / f"word{i:02}.png"
        )
    for name in PHOTOS:
        Image.fromarray(getattr(skimage.data, name)()).save(folder / f"photo_{name}.png")
    np.save(folder / "sound", gliding_tone(60 * 16000))
    sentences = (" ".join(rng.choice(WORDS.split(), n)).capitalize() + "." for n in range(4, 24))
    (folder / "text.txt").write_text(" ".join(sentences))
    for suffix in ".onnx", ".onnx.json":
        shutil.copy(
            hf_hub_download("rhasspy/piper-voices", VOICE + suffix), folder / f"voice{suffix}"
        )
    torch.manual_seed(0)
    export_yolo(folder)


def launch(name: str, runtime: str) -> tuple[Any, float]:
    """The program's answers, and its time in seconds."""
    folder = cached(BUILD / "programs", write_data)
    # -P keeps this folder's modules from hiding those of the packages.
    command = [sys.executable, "-P", *RUNTIMES[runtime], user_programs.__file__, name, str(folder)]
    start = time.perf_counter()
    subprocess.run(
        command,
        check=True,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )
    seconds = time.perf_counter() - start
    used, answers = pickle.loads((folder / f"{name}.pickle").read_bytes())
    if used != runtime:
        raise SystemExit(f"{name} ran on {used}, not on {runtime}")
    return answers, seconds


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(theirs, float | np.floating):
        return bool(np.isclose(ours, theirs, rtol=1e-3, atol=1e-4))
    return bool(ours == theirs)


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    for name in names or user_programs.PROGRAMS:
        progress(name)
        # The first of each only fills the file cache.
        runs = [[launch(name, each) for each in RUNTIMES] for _ in range(settings.runs + 1)][1:]
        (ours, _), (theirs, _) = runs[0]
        results[name] = {
            "seconds": np.median([[s for _, s in pair] for pair in runs], 0).tolist(),
            "same": f"{sum(map(agree, ours, theirs))} of {len(theirs)}",
        }
    rows = []
    for name, case in results.items():
        ours, theirs = case["seconds"]
        rows.append([name, times(theirs / ours), f"{ours:.2f}", f"{theirs:.2f}", case["same"]])
    table(["Package", "Ratio", "Faltung, s", "ONNX Runtime, s", "Same answers"], rows)
    return results
