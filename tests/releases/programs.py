"""What a user does with stored files. A release runs these to record, and the tests to compare.

Old folders depend on every line here, so add a program instead of changing one.
"""

import json
import subprocess
import zlib
from pathlib import Path

import numpy as np

import faltung as ft
from faltung import nn

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/results.json"))

DTYPES = ["float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"]
OPTIMIZERS = {
    "sgd": lambda params: ft.optim.SGD(params, 0.1, momentum=0.9),
    "adam": lambda params: ft.optim.Adam(params, 0.05),
    "adamw": lambda params: ft.optim.AdamW(params, 0.05),
}
TRAIN = "train pretrained.onnx --data data -o out.onnx --epochs 3 --batch 4 --lr 0.01 --seed 5"


def signed(rng, shape, dtype="float32"):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if dtype == "bool":
        return rng.standard_normal(shape) > 0
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def digest(parameter):
    value = parameter.value
    return f"{value.dtype}{list(value.shape)} {zlib.crc32(value.tobytes()):08x}"


def faltung(words, folder=None, status=0):
    """What the command on PATH prints."""
    command = ["faltung", *words.split()]
    job = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=120, check=False
    )
    assert job.returncode == status, job.stderr
    return job.stdout


class Network:
    """Every layer that has state, named and unnamed, and a parameter of every element type."""

    def __init__(self, seed, device="cpu"):
        self.device = device
        rng = ft.Random(seed)
        self.norm = nn.BatchNorm(3)
        self.layers = nn.Sequential(
            *(nn.Conv(2, 3, 3, padding=1, bias=False, rng=rng), self.norm, ft.tanh),
            *(nn.Dropout(0.25, rng=rng), nn.ConvTranspose(3, 2, 2, rng=rng), nn.MaxPool(2)),
            *(nn.Flatten(), nn.Linear(8, 4, rng=rng), ft.tanh, nn.Linear(4, 4, rng=rng)),
            nn.Linear(4, 3, rng=rng, name="head"),
        )
        values = np.random.default_rng(seed)
        self.typed = [ft.parameter(signed(values, (2, 3), t), t, t) for t in DTYPES]
        self.x = ft.input("x", ("n", 2, 4, 4))

    def predictor(self):
        return ft.function([self.x], [self.layers(self.x), *self.typed], device=self.device)

    def digests(self):
        statistics = [self.norm.running_mean, self.norm.running_var]
        return [digest(p) for p in (*self.layers.parameters.values(), *statistics, *self.typed)]


class Trainer:
    """Updates on every second batch, so that a checkpoint can hold accumulated gradients."""

    def __init__(self, network, optimizer):
        x, t = network.x, ft.input("t", ("n",), "int64")
        loss = ft.mean(ft.cross_entropy(network.layers(x, True), t))
        self.optimizer = OPTIMIZERS[optimizer](network.layers.parameters)
        adding, applying = self.optimizer.accumulate(loss), self.optimizer.apply_accumulated()
        self.functions = [
            ft.function([x, t], [loss, *network.typed], updates=adding, device=network.device),
            ft.function([], [], updates=applying, device=network.device),
        ]

    def losses(self, batches, first, last):
        accumulate, apply = self.functions
        losses = []
        for i in range(first, last):
            losses.append(float(accumulate(batches[i], (np.arange(4) + i) % 3)[0]))
            if i % 2:
                apply()
                self.optimizer.lr *= 0.9
        return losses

    def digests(self):
        """Sorted, since neither the order of the state nor its inner names are promised."""
        return sorted({digest(p) for function in self.functions for p in function.state})


def describe_model(path):
    model = ft.load(path)
    return {
        "inputs": [f"{x.name} {x.dtype} {x.shape}" for x in model.inputs],
        "outputs": [f"{y.name} {y.dtype}" for y in model.outputs],
        "metadata": model.metadata,
        "parameters": {name: digest(p) for name, p in model.parameters.items()},
        "statistics": {name: digest(p) for name, p in model.statistics.items()},
    }


def classify(model, folder):
    """The labels from best to worst, and their scores."""
    (result,) = json.loads(faltung(f"run {model} picture.png --json", folder))["results"]
    (top,) = result["outputs"][0]["top"]
    return {key: [entry[key] for entry in top] for key in ("label", "class", "score", "softmax")}
