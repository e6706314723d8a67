"""How far each quantiser moves the logits of pretrained classifiers."""

import contextlib
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image

from .quantizers import as_written, by_faltung, by_nncf, by_onnxruntime
from .report import Record, Results, progress, table
from .timing import Array, Settings, relative_error

PRETRAINED = {
    "resnet18": ("ResNet-18", "resnet18.a1_in1k"),
    "resnet50": ("ResNet-50", "resnet50.a1_in1k"),
    "mobilenet_v3": ("MobileNetV3", "mobilenetv3_large_100.ra_in1k"),
    "efficientnet_b0": ("EfficientNet-B0", "efficientnet_b0.ra_in1k"),
}
QUANTIZERS: dict[str, Callable[[Path, Iterable[Array], Path], None]] = {
    "Faltung": by_faltung,
    "ONNX Runtime": by_onnxruntime,
    "NNCF, mixed": by_nncf,
    "NNCF, performance": partial(by_nncf, preset="performance"),
}
SIDE = 224


def crops(photos: list[Array], count: int, seed: int) -> list[Array]:
    """Squares of 40% to 100% of a photo's shorter side, normalised as for ImageNet."""
    rng, result = np.random.default_rng(seed), []
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.shape[:2]) * rng.uniform(0.4, 1))
        top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
        square = Image.fromarray(photo[top : top + side, left : left + side])
        pixels = np.asarray(square.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) / 255
        normalised = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        result.append(normalised.transpose(2, 0, 1)[None].astype("float32", order="C"))
    return result


def centred(logits: list[Array]) -> Array:
    rows = np.concatenate(logits)
    result: Array = rows - rows.mean(axis=1, keepdims=True)
    return result


def compare(name: str, folder: Path) -> Record:
    """Each quantiser's errors on other crops of its photos, and on pictures of other kinds."""
    data = skimage.data
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    photos.append(data.stereo_motorcycle()[0])
    unlike = [data.immunohistochemistry(), data.hubble_deep_field(), data.retina()]
    samples = crops(photos, 48, seed=10)
    tests = {"error": crops(photos, 30, seed=11), "unlike": crops(unlike, 15, seed=12)}

    title, weights = PRETRAINED[name]
    original, output = folder / "float.onnx", folder / "int8.onnx"
    network = timm.create_model(weights, pretrained=True).eval()
    with warnings.catch_warnings(action="ignore"):
        example = (torch.from_numpy(samples[0]),)
        torch.onnx.export(network, example, original, dynamo=False, opset_version=17)
    expected = {key: centred(as_written(original, xs)) for key, xs in tests.items()}
    record: Record = {"title": title}
    for quantizer, quantize in QUANTIZERS.items():
        progress(f"{name}: {quantizer}")
        start = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            quantize(original, samples, output)
        record[quantizer] = {"seconds": time.perf_counter() - start}
        for key, xs in tests.items():
            record[quantizer][key] = relative_error(centred(as_written(output, xs)), expected[key])
    return record


def share_of_best_peer(record: Record, key: str) -> float:
    ours, *peers = (record[quantizer][key] for quantizer in QUANTIZERS)
    return float(ours / min(peers))


def run(settings: Settings, names: list[str]) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        results = {name: compare(name, Path(folder)) for name in names or PRETRAINED}
    for heading, key in ("Other crops", "error"), ("Unlike pictures", "unlike"):
        rows = [
            [case["title"], f"{share_of_best_peer(case, key):.2f}"]
            + [f"{case[quantizer][key]:.3f}" for quantizer in QUANTIZERS]
            for case in results.values()
        ]
        table([heading, "Over the best peer", *QUANTIZERS], rows)
    seconds = [
        [c["title"], *(f"{c[q]['seconds']:.0f}" for q in QUANTIZERS)] for c in results.values()
    ]
    table(["Seconds", *QUANTIZERS], seconds)
    return results
