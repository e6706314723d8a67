"""`faltung train` with its defaults on few images, beside class means of the untouched features."""

import gzip
import itertools
import json
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image

import faltung as ft

from .models import BUILD, cached
from .report import Results, progress, table
from .timing import Array, Settings

# The title, timm's weights, and whether the batch norms are folded.
BACKBONES = {
    "resnet18": ("ResNet-18", "resnet18.a1_in1k", False),
    "resnet18_folded": ("ResNet-18, folded", "resnet18.a1_in1k", True),
    "mobilenet_v3": ("MobileNetV3, folded", "mobilenetv3_large_100.ra_in1k", True),
}
SIZES = 2, 8, 30
CLASSES, UNSEEN = 4, 50
PHOTOS = "astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "hubble_deep_field"


@cache
def fashion_mnist() -> tuple[Array, Array]:
    def read(name: str, header: int) -> Array:
        path = Path(f"/usr/share/datasets/fashion-mnist/train-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def clothes(rng: np.random.Generator, count: int) -> list[list[Array]]:
    images, labels = fashion_mnist()
    return [
        list(rng.permutation(images[labels == label])[:count])
        for label in rng.permutation(10)[:CLASSES]
    ]


def photographs(rng: np.random.Generator, count: int) -> list[list[Array]]:
    """A class is a photograph, and its images are small parts of it."""

    def part(photo: Array) -> Array:
        side = int(min(photo.shape[:2]) * rng.uniform(0.1, 0.3))
        top, left = (rng.integers(size - side) for size in photo.shape[:2])
        return photo[top : top + side, left : left + side]

    photos = [getattr(skimage.data, name)() for name in rng.permutation(PHOTOS)[:CLASSES]]
    return [[part(photo) for _ in range(count)] for photo in photos]


SOURCES: dict[str, Callable[[np.random.Generator, int], list[list[Array]]]] = {
    "Fashion-MNIST": clothes,
    "Photographs": photographs,
}


def backbone(name: str) -> Path:
    def export(folder: Path) -> None:
        _, weights, folded = BACKBONES[name]
        network, example = (
            timm.create_model(weights, pretrained=True).eval(),
            torch.zeros(1, 3, 224, 224),
        )
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network, (example,), folder / "model.onnx", dynamo=False, do_constant_folding=folded
            )

    return cached(BUILD / "models" / f"{name}-pretrained", export) / "model.onnx"


def results_on(function: ft.Function, classes: list[list[Array]]) -> Array:
    """As (classes, images, values)."""

    def one(image: Array) -> Array:
        planes = np.asarray(Image.fromarray(image).convert("RGB")).transpose(2, 0, 1) / np.float32(
            255
        )
        result: Array = function(ft.preprocess_imagenet(planes)[None])[0].ravel()
        return result

    return np.array([[one(image) for image in images] for images in classes])


def accuracy(scores: Array) -> float:
    return float(np.mean(scores.argmax(2) == np.arange(len(scores))[:, None]))


def class_means(seen: Array, unseen: Array) -> tuple[float, float]:
    """The accuracy of the nearest mean: by distance, and by angle."""

    def unit(x: Array) -> Array:
        result: Array = x / np.linalg.norm(x, axis=-1, keepdims=True)
        return result

    by_distance = -np.linalg.norm(unseen[:, :, None] - seen.mean(1), axis=3)
    return accuracy(by_distance), accuracy(unseen @ unit(unit(seen).mean(1)).T)


def trained(model: Path, seen: list[list[Array]], unseen: list[list[Array]], threads: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        data, output = Path(name, "data"), Path(name, "out.onnx")
        for label, images in enumerate(seen):
            (data / str(label)).mkdir(parents=True)
            for i, image in enumerate(images):
                Image.fromarray(image).save(data / str(label) / f"{i}.png")
        command = [
            "faltung",
            "train",
            model,
            "--data",
            data,
            "-o",
            output,
            f"--threads={threads}",
            "--json",
        ]
        report = json.loads(
            subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
        )
        progress(f"kept epoch {report['best_epoch']}")
        return accuracy(results_on(ft.load(output).compile(threads=threads), unseen))


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    rows = []
    for (number, name), source in itertools.product(enumerate(names or BACKBONES), SOURCES):
        model = ft.load(backbone(name))
        features = model.compile([model.head().features], threads=settings.threads)
        scores = np.zeros((len(SIZES), settings.runs, 3))
        for choice in range(settings.runs):
            classes = SOURCES[source](np.random.default_rng([number, choice]), UNSEEN + max(SIZES))
            untouched, unseen = (
                results_on(features, classes),
                [images[:UNSEEN] for images in classes],
            )
            for i, size in enumerate(SIZES):
                ours = trained(
                    backbone(name), [images[-size:] for images in classes], unseen, settings.threads
                )
                scores[i, choice] = ours, *class_means(untouched[:, -size:], untouched[:, :UNSEEN])
                progress(f"{name}, {source}, {size}: {scores[i, choice]}")
        results[f"{name}, {source}"] = {"accuracies": scores.tolist()}
        cells = ["{:.1f} ({:.1f}, {:.1f})".format(*100 * each.mean(0)) for each in scores]
        worst = "{:+.1f}, {:+.1f}".format(*100 * (scores[..., :1] - scores[..., 1:]).min((0, 1)))
        rows.append([f"{BACKBONES[name][0]}, {source}", *cells, worst])
    table(["Accuracy, %", *(f"{size} images a class" for size in SIZES), "Worst lead"], rows)
    return results
