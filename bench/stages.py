"""Two-stage detectors and a voice detector, beside ONNX Runtime. No call repeats the last."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
import torch
import torchvision

from .contest import Entry, best, race, ratio
from .libraries import FALTUNG, ONNX_RUNTIME
from .models import BUILD, cached
from .report import Results, milliseconds, progress, table, times
from .streams import Stream
from .timing import Array, Settings
from .worker import Guest, Worker

TURN_SECONDS = 0.3
PHOTOS = "astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "colorwheel"


def detector(title: str, name: str) -> Stream:
    """With random weights, and batch norms that fit the photos. Every photo gives 100 boxes."""
    photos = [
        skimage.transform.resize(getattr(skimage.data, each)(), (480, 640)) for each in PHOTOS
    ]
    images = [photo.transpose(2, 0, 1).astype(np.float32) for photo in photos]

    def export(folder: Path) -> None:
        torch.manual_seed(0)
        module = torchvision.models.get_model(name, weights_backbone=None, box_score_thresh=0.0)
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                # With half of every layer cut off by ReLU, a deep random network is chaotic.
                torch.nn.init.uniform_(layer.bias, 0.5, 1.5)
        tensors = [torch.from_numpy(image) for image in images]
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            module.backbone(module.transform.normalize(torch.stack(tensors[:2])))
            path, example = folder / "model.onnx", ([tensors[0]],)
            torch.onnx.export(module.eval(), example, path, input_names=["image"], dynamo=False)

    path = cached(BUILD / "models" / name, export) / "model.onnx"
    return Stream(title, path, [{"image": image} for image in images])


def gliding_tone(samples: int) -> Array:
    """It comes and goes in noise, at 16 kHz."""
    seconds = np.arange(samples) / 16000
    pitch = np.cumsum(130 + 40 * np.sin(5 * seconds)) / 16000
    voice = (pitch % 1 - 0.5) * np.maximum(np.sin(4 * seconds), 0)
    sound: Array = voice + np.random.default_rng(0).normal(0, 0.01, samples)
    return sound.astype(np.float32)


def voice_detector() -> Stream:
    """In chunks of 32 ms."""
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    start = {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}
    feeds = [start | {"input": chunk} for chunk in gliding_tone(200 * 576).reshape(-1, 1, 576)]
    return Stream("Silero's voice detector", Path(str(path)), feeds, {"state": 1})


STREAMS: dict[str, Callable[[], Stream]] = {
    "faster_rcnn": partial(detector, "Faster R-CNN", "fasterrcnn_resnet50_fpn"),
    "mask_rcnn": partial(detector, "Mask R-CNN", "maskrcnn_resnet50_fpn"),
    "silero": voice_detector,
}


def run(settings: Settings, names: list[str]) -> Results:
    results: Results = {}
    for name in names or STREAMS:
        progress(name)
        stream = STREAMS[name]()
        with Worker(FALTUNG) as ours, Worker(ONNX_RUNTIME) as theirs:
            entries = [Entry(worker, "stream") for worker in (ours, theirs)]
            for entry in entries:
                entry.worker.call(Guest.enter, "stream", stream, settings.threads, entry.mode)
                entry.worker.call(Guest.result, entry.mode)
            race(entries, settings.rounds, TURN_SECONDS * settings.pace)
        results[name] = {"title": stream.title, "entries": [entry.record() for entry in entries]}
    titles = FALTUNG.title, ONNX_RUNTIME.title
    rows = [
        [
            case["title"],
            times(ratio(case["entries"], ONNX_RUNTIME.title)),
            *(milliseconds(best(case["entries"], title), spread=True) for title in titles),
        ]
        for case in results.values()
    ]
    table(["Model", "Ratio", *(f"{title}, ms" for title in titles)], rows)
    return results
