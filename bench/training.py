"""One training step, SGD with momentum on cross-entropy, in Faltung and in PyTorch."""

import copy
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import faltung as ft

from .networks import Network
from .timing import Array, Contestant

RATE, MOMENTUM = 1e-3, 0.9
Step = Callable[[], Array]


def batch(network: Network) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    images = rng.standard_normal((network.training_batch, *network.shape), dtype=np.float32)
    return images, rng.integers(0, 10, len(images))


def export(network: Network, path: Path) -> Path:
    """Exports with batch norm kept."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        images = torch.from_numpy(batch(network)[0])
        torch.onnx.export(
            network.seeded(), (images,), path, dynamo=False, do_constant_folding=False
        )
    return path


def faltung_step(network: Network, onnx: Path, threads: int) -> Step:
    images, labels = batch(network)
    model = ft.load(onnx)
    x, t = ft.input("x", images.shape), ft.input("t", labels.shape, "int64")
    loss = ft.mean(ft.cross_entropy(model(x, training=True)[0], t))
    updates = ft.optim.SGD(model.parameters, RATE, momentum=MOMENTUM).updates(loss)
    return partial(ft.function([x, t], loss, updates=updates, threads=threads), images, labels)


def pytorch_step(network: Network, mode: str, threads: int) -> Step:
    torch.set_num_threads(threads)
    layout = torch.channels_last if "channels-last" in mode else torch.contiguous_format
    module: Any = copy.deepcopy(network.seeded()).train().to(memory_format=layout)
    images, labels = map(torch.from_numpy, batch(network))
    images = images.contiguous(memory_format=layout)
    optimizer = torch.optim.SGD(module.parameters(), RATE, momentum=MOMENTUM)
    forward = torch.compile(module) if "compile" in mode else module

    def step() -> Array:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
        result: Array = loss.detach().numpy()
        return result

    return step


def memory_kb(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def peak_megabytes(prepare: Callable[[], Step]) -> float:
    """In a fresh process: the most anonymous memory that three steps add to that of the imports."""
    before = memory_kb("RssAnon")
    step = prepare()
    for _ in range(3):
        step()
    return (memory_kb("VmHWM") - memory_kb("RssFile") - before) / 1000


def contestants(network: Network, threads: int, compiled: bool) -> list[Contestant]:
    """Faltung first. Prints each one's peak memory."""
    modes = ["eager", "eager, channels-last", *(["compile, channels-last"] if compiled else [])]
    result = []
    with tempfile.TemporaryDirectory() as folder:
        onnx = export(network, Path(folder) / "model.onnx")
        entries = [("Faltung", "default", partial(faltung_step, network, onnx, threads))]
        entries += [("PyTorch", m, partial(pytorch_step, network, m, threads)) for m in modes]
        for library, mode, prepare in entries:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peak = fresh.submit(peak_megabytes, prepare).result()
            print(f"  {library:14}{mode:40}{peak:10.0f} MB at the peak", flush=True)
            result.append(Contestant(library, mode, prepare()))
    return result
