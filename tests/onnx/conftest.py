import numpy as np
import pytest

import faltung as ft


@pytest.fixture
def random(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


@pytest.fixture
def load(tmp_path):
    """Loads a ModelProto through the file model.onnx."""

    def load(proto):
        (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
        return ft.load(tmp_path / "model.onnx")

    return load


@pytest.fixture
def run(load, device):
    """A ModelProto's only output."""

    def run(proto, *arguments, **options):
        (result,) = load(proto).compile(device=device, **options)(*arguments)
        return result

    return run
