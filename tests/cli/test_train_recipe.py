"""What `faltung train` does around its steps: the start, the choice of weights and the verdict."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from test_train import NORM_AND_DROPOUT, QUICK, TRAIN, save_image, save_model, weights


@pytest.fixture(autouse=True)
def model(scratch_folder):
    save_model()


def red_and_blue(rng, count, folder="data"):
    for name, colour in ("red", 0), ("blue", 2):
        for i in range(count):
            save_image(f"{folder}/{name}/{i}.png", colour, rng)


def accuracy(cli, folder):
    results = cli.json("run", "out.onnx", folder)["results"]
    return np.mean(
        [Path(r["files"][0]).parent.name == r["outputs"][0]["top"][0][0]["label"] for r in results]
    )


@pytest.mark.parametrize("stale", [0.5, 50])
def test_statistics_do_not_lag_the_weights(cli, rng, stale):
    save_model(body=NORM_AND_DROPOUT)
    model = onnx.load("model.onnx")
    (norm,) = (node for node in model.graph.node if node.op_type == "BatchNormalization")
    norm.attribute.append(helper.make_attribute("momentum", 0.999))
    (mean,) = (each for each in model.graph.initializer if each.name == "mean")
    mean.CopyFrom(numpy_helper.from_array(np.full(8, stale, np.float32), "mean"))
    onnx.save(model, "model.onnx")
    red_and_blue(rng, 20)
    assert cli.json(*TRAIN)["validation_accuracy"] > 0.9
    red_and_blue(rng, 20, "unseen")
    assert accuracy(cli, "unseen") > 0.9


def test_two_images_a_class_are_enough_and_all_are_used(cli, rng):
    red_and_blue(rng, 2)
    Image.open("data/red/0.png").save("data/red/0.jpg", "WEBP")
    Image.open("data/blue/0.png").save("data/blue/0.jpg", "BMP")
    for path in Path("data").glob("*/0.png"):
        path.unlink()
    result = cli.run(*TRAIN)
    assert "fitted to all of them" in result.stdout
    assert "validation set is too small" in result.stderr and "not learnt" not in result.stderr
    red_and_blue(rng, 20, "unseen")
    assert accuracy(cli, "unseen") == 1


def test_a_head_may_have_constant_factors(cli, rng):
    model = onnx.load("model.onnx")
    (head,) = (node for node in model.graph.node if node.op_type == "Gemm")
    head.attribute.extend([helper.make_attribute("alpha", 0.1), helper.make_attribute("beta", 3.0)])
    onnx.save(model, "model.onnx")
    red_and_blue(rng, 5)
    cli.text(*TRAIN)
    assert accuracy(cli, "data") == 1


def test_it_says_when_nothing_was_learnt(cli, rng):
    for i in range(300):
        save_image(f"data/{i % 2}/{i}.png", 0, rng)
    report = cli.json(*QUICK)
    assert not report["learnt"] and len(report["warnings"]) == 1
    assert np.sum(report["confusion_matrix"], 1).tolist() == [30, 30]
    assert [each["accuracy"] for each in report["classes"]] == pytest.approx(
        np.diag(report["confusion_matrix"]) / 30
    )
    result = cli.run(*QUICK)
    assert "has not learnt" in result.stderr and "confusion matrix" in result.stdout


def test_epochs_that_do_harm_are_not_kept(cli, rng):
    red_and_blue(rng, 10, "data/val")
    red_and_blue(rng, 10, "data/train")
    cli.text(*QUICK)
    Path("out.onnx").replace("model.onnx")
    for old, new in ("red", "swap"), ("blue", "red"), ("swap", "blue"):
        Path("data/train", old).rename(Path("data/train", new))
    report = cli.json(*TRAIN, "--lr", 0.05, "--batch", 4)
    assert report["best_epoch"] == 0 and report["epochs"][-1]["validation_accuracy"] == 0
    np.testing.assert_equal(weights(), weights("model.onnx"))


def test_freeze_trains_only_the_head(cli, rng):
    red_and_blue(rng, 20)
    assert cli.json(*QUICK, "--freeze")["best_epoch"] > 0
    np.testing.assert_array_equal(weights()["w"], weights("model.onnx")["w"])


def test_mirror_images_can_be_told_apart(cli, rng):
    for i in range(40):
        ramp = np.linspace(0, 200, 32)[:: 1 if i % 2 else -1, None] + rng.uniform(
            0, 50, (24, 32, 3)
        )
        Path(f"data/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramp.astype(np.uint8)).save(f"data/{i % 2}/{i}.png")
    words = *TRAIN, "--lr", 0.01, "--batch", 8
    assert cli.json(*words)["epochs"][-1]["loss"] > 0.5
    assert cli.json(*words, "--no-mirror")["epochs"][-1]["loss"] < 0.2


@pytest.mark.parametrize(
    ("training", "validation"),
    [("train", "val"), ("seg_train/seg_train", "seg_test/seg_test"), ("TrainingSet", "Validation")],
)
def test_folders_that_are_already_split(cli, rng, training, validation):
    red_and_blue(rng, 6, f"data/{training}")
    red_and_blue(rng, 4, f"data/{validation}")
    save_image("data/test_unlabelled/0.png", 0, rng)
    report = cli.json(*QUICK)
    assert (report["labels"], report["training_images"], report["validation_images"]) == (
        ["blue", "red"],
        12,
        8,
    )
    shutil.copytree(f"data/{validation}/red", f"data/{validation}/green")
    cli.refuses(QUICK, "green", "no such class")


def test_a_train_can_be_a_class(cli, rng):
    for i, folder in enumerate(["train/steam", "train/diesel", "car", "car"]):
        save_image(f"data/{folder}/{i}.png", i // 2, rng)
    assert cli.json(*QUICK)["labels"] == ["car", "train"]
    for i, folder in enumerate(["car/steam", "car/diesel"]):
        save_image(f"data/{folder}/{i}.png", 1, rng)
    cli.refuses(QUICK, "may be classes, or the parts of a split")
