"""What any release stored opens whole, and gives the results that it gave then."""

import json
import shutil

import numpy as np
import pytest
from programs import RELEASES, TRAIN, Network, Trainer, classify, describe_model, faltung

import faltung as ft


def recorded(release):
    return json.loads((release / "results.json").read_text())


def each(section):
    cases = [
        pytest.param(release, name, expected, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, expected in recorded(release)[section].items()
    ]
    return pytest.mark.parametrize(("release", "name", "expected"), cases)


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def close(expected):
    """Results may differ by float32 rounding, which a few steps of training magnify."""
    return pytest.approx(expected, rel=2e-5, abs=2e-5)


def assert_same_ranking(actual, expected):
    assert (actual["label"], actual["class"]) == (expected["label"], expected["class"])
    assert actual["score"] == close(expected["score"])
    assert actual["softmax"] == close(expected["softmax"])


def test_the_first_release_is_among_those_tested():
    assert "1a0f60b" in [release.name for release in RELEASES]


@each("checkpoints")
def test_a_checkpoint_resumes(release, name, expected, device):
    network = Network(seed=7, device=device)
    trainer = Trainer(network, name)
    metadata = ft.load_checkpoint(release / f"{name}.safetensors", trainer.functions)
    assert metadata == expected["metadata"]
    assert network.digests() == expected["network"]
    assert set(expected["state"]) - set(trainer.digests()) == set()
    assert trainer.losses(np.load(release / "batches.npy"), 3, 8) == close(expected["losses"])


@each("checkpoints")
def test_a_checkpoint_loads_for_inference(release, name, expected):
    network = Network(seed=7)
    predict = network.predictor()
    ft.load_checkpoint(release / f"{name}.safetensors", predict)
    assert network.digests() == expected["network"]
    prediction = predict(np.load(release / "batches.npy")[0])[0]
    assert prediction.ravel() == close(expected["prediction"])


@each("models")
def test_a_model_opens_whole(release, name, expected, device):
    assert describe_model(release / name) == expected["stored"]
    (output,) = ft.load(release / name).compile(device=device)(
        np.load(release / expected["argument"])
    )
    assert output.ravel() == close(expected["output"])


@each_release
def test_a_trained_model_labels_a_picture(release):
    expected = recorded(release)["training"]["picture"]
    assert_same_ranking(classify("trained.onnx", release), expected)


@each_release
def test_an_interrupted_run_ends_as_the_unbroken_one_did(release, tmp_path):
    folder = shutil.copytree(release, tmp_path / "copy")
    expected = recorded(release)["training"]
    epochs = json.loads(faltung(f"{TRAIN} --resume --json", folder))["epochs"]
    # The first epoch is read from the checkpoint, so it is exact.
    assert expected["epochs"][0].items() <= epochs[0].items()
    for actual, epoch in zip(epochs, expected["epochs"], strict=True):
        assert {key: actual[key] for key in epoch} == close(epoch)
    assert_same_ranking(classify("out.onnx", folder), expected["picture"])
