"""A network as files, from which every library takes the same weights and input."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .timing import Array

BUILD = Path(__file__).resolve().parent.parent / "build" / "bench"
RATE, MOMENTUM = 1e-3, 0.9


def cached(folder: Path, fill: Callable[[Path], None]) -> Path:
    """The folder, filled now unless an earlier run did so to the end."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary) / "draft"
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path

    @property
    def onnx(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def torchscript(self) -> Path:
        return self.folder / "traced.pt"

    @property
    def weights(self) -> Path:
        return self.folder / "weights.pt"

    def array(self, name: str) -> Array:
        result: Array = np.load(self.folder / f"{name}.npy")
        return result

    def input(self) -> Array:
        return self.array("input")

    def labels(self) -> Array:
        return self.array("labels")
