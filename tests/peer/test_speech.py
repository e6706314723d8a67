"""Published speech models from Hugging Face give ONNX Runtime's results."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from zoo import EXPORTERS, cached, export

import faltung as ft
from bench.timing import relative_error

TOLERANCE = 1e-3
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# For each: the repository, the part to export, its free axes, and the inputs' shapes.
ENCODERS = {
    "wav2vec2": ("facebook/wav2vec2-base-960h", "", (0, 1), [(2, 8000), (1, 12345)]),
    "whisper": ("openai/whisper-tiny", "encoder", (0,), [(2, 80, 3000), (1, 80, 3000)]),
}


def compare(label, path, calls):
    function, session = ft.load(path).compile(), onnxruntime.InferenceSession(path)
    for arguments in calls:
        names = [declared.name for declared in session.get_inputs()]
        (expected,) = session.run(None, dict(zip(names, arguments, strict=True)))
        error = relative_error(*function(*arguments), expected)
        print(f"\n{label}, output {expected.shape}: {error:.1e}", end=" ")
        assert error < TOLERANCE


@pytest.fixture(scope="module")
def voice():
    """The model's file, and a function from phonemes and scales to its arguments."""
    download = partial(hf_hub_download, "rhasspy/piper-voices")
    table = json.loads(Path(download(f"{VOICE}.json")).read_text("utf-8"))["phoneme_id_map"]

    def arguments(phonemes, noise=0.0, length=1.0):
        ids = [table[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        return np.int64([ids]), np.int64([len(ids)]), np.float32([noise, length, noise])

    return download(VOICE), arguments


def test_piper_without_noise(voice):
    path, arguments = voice
    # The last two have the same shapes, but speak for different lengths of time.
    calls = [arguments("həloʊ"), arguments("ðə kæt sæt."), arguments("ðə kæt sæt.", length=1.4)]
    compare("piper", path, calls)


def test_piper_draws_afresh(voice):
    path, arguments = voice
    function = ft.load(path).compile()
    first, second = (function(*arguments("həloʊ", noise=0.7))[0].ravel() for _ in range(2))
    assert 0.01 < first.std() < 1 and 0.01 < second.std() < 1
    assert not np.array_equal(first, second)


class HiddenStates(torch.nn.Module):
    def __init__(self, repository, part):
        from transformers import AutoModel  # slow to import, and needed only to fill the cache

        super().__init__()
        self.network = AutoModel.from_pretrained(repository).get_submodule(part)

    def forward(self, x):
        return self.network(x).last_hidden_state


def write_encoder(name, exporter, folder):
    repository, part, free_axes, shapes = ENCODERS[name]
    module = HiddenStates(repository, part).eval()
    export(module, torch.randn(shapes[0]), folder / "model.onnx", exporter, free_axes)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ENCODERS)
def test_encoder(name, exporter, rng):
    folder = cached(f"{name}-{exporter}", partial(write_encoder, name, exporter))
    calls = [[rng.standard_normal(shape, np.float32)] for shape in ENCODERS[name][-1]]
    compare(f"{name}, {exporter}", folder / "model.onnx", calls)
