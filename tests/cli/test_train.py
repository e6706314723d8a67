"""`faltung train` on a tiny model, with images whose class is their strongest colour."""

import contextlib
import fcntl
import os
import pty
import re
import shutil
import signal
import subprocess
import time
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

COLOURS = ["red", "grün", "sky blue"]
TRAIN = ["train", "model.onnx", "--data", "data", "-o", "out.onnx"]
QUICK = [*TRAIN, "--epochs", "2", "--batch", "8", "--lr", "0.01"]
CHECKPOINT = Path("out.onnx.checkpoint")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]

PLAIN = "a = Relu (c)"
NORM_AND_DROPOUT = """
    n = BatchNormalization (c, scale, shift, mean, var)
    r = Relu (n)
    ratio = Constant <value = float {0.1}> ()
    a = Dropout (r, ratio)"""
# An element of `gain` has a gradient only where some image's dropout keeps it.
SPARSE = """
    g = Mul (c, gain)
    ratio = Constant <value = float {0.97}> ()
    a = Dropout (g, ratio)"""
# The same values as PLAIN for one image, but it would mix the images of a batch.
ONE_IMAGE_ONLY = """
    m = ReduceMean <axes = [0]> (c)
    a = Relu (m)"""


def save_model(
    batch="n", body=PLAIN, classes=7, last="Identity", channels_last=False, kind="float"
):
    shape, order = ("12,16,3", [0, 3, 1, 2]) if channels_last else ("3,12,16", [0, 1, 2, 3])
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        tiny ({kind}[{batch},{shape}] x) => (float[{batch},{classes}] y) {{
            t = Transpose <perm = {order}> (x)
            c = Conv (t, w)
            {body}
            p = GlobalAveragePool (a)
            f = Flatten (p)
            z = Gemm <transB = 1> (f, fc, bias)
            y = {last} (z)
        }}""")
    rng = np.random.default_rng(1)
    sizes = {"w": (8, 3, 3, 3), "fc": (classes, 8), "bias": (classes,)}
    weights = {name: 0.1 * rng.standard_normal(size) for name, size in sizes.items()}
    if body == NORM_AND_DROPOUT:
        weights |= dict.fromkeys(["scale", "var"], np.ones(8))
        weights |= dict.fromkeys(["shift", "mean"], np.zeros(8))
    if body == SPARSE:
        weights["gain"] = np.ones((8, 10, 14))
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    onnx.save(model, "model.onnx")


def save_image(path, colour, rng):
    pixels = rng.integers(0, 140, (*rng.integers(20, 40, 2), 3), np.uint8)
    pixels[..., colour] += 100
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def weights(path="out.onnx"):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-4)


def kill_after_an_epoch(command):
    """Its output has room for the opening lines alone, so the run cannot finish first."""
    read, write = os.pipe()
    os.write(write, bytes(fcntl.fcntl(write, fcntl.F_SETPIPE_SZ, 1) - 220))
    with subprocess.Popen(command, stdout=write) as process:
        while process.poll() is None and not CHECKPOINT.exists():
            time.sleep(0.01)
        process.kill()
    os.close(read)
    os.close(write)
    assert process.returncode == -signal.SIGKILL


@pytest.fixture(autouse=True)
def model_and_data(scratch_folder, rng):
    save_model()
    for colour, name in enumerate(COLOURS):
        for i in range(10 + 5 * colour):
            save_image(f"data/{name}/{i}.{'png' if i % 2 else 'jpg'}", colour, rng)


@pytest.mark.parametrize(
    "model",
    [
        {"batch": 1},
        {"batch": 4, "last": "Softmax"},
        {"batch": 1, "body": ONE_IMAGE_ONLY},
        {"body": NORM_AND_DROPOUT, "classes": 3},
        {"channels_last": True},
    ],
)
def test_the_saved_model_names_new_photos_without_flags(cli, rng, model):
    save_model(**model)
    before = Path("model.onnx").read_bytes()
    report = cli.json(*TRAIN, "--epochs", 8, "--batch", 8, "--lr", 0.02)
    assert report["labels"] == sorted(COLOURS)
    assert report["new_head"] == ("classes" not in model)
    assert (report["training_images"], report["validation_images"]) == (8 + 12 + 16, 2 + 3 + 4)
    assert report["epochs"][-1]["loss"] < report["epochs"][0]["loss"] / 2
    assert report["epochs"][-1]["validation_accuracy"] == 1
    assert Path("model.onnx").read_bytes() == before
    assert sorted(map(str, Path().iterdir())) == ["data", "model.onnx", "out.onnx"]
    onnx.checker.check_model("out.onnx", full_check=True)
    if model.get("body") == NORM_AND_DROPOUT:
        assert weights()["mean"].all()

    for colour, name in enumerate(COLOURS):
        save_image("photo.jpg", colour, rng)
        assert cli.text("run", "out.onnx", "photo.jpg").splitlines()[2].endswith(name)


def test_other_labels_get_a_new_head(cli):
    cli.json(*QUICK)
    Path("out.onnx").replace("model.onnx")
    assert not cli.json(*QUICK)["new_head"]
    Path("data/red").rename("data/crimson")
    assert cli.json(*QUICK)["new_head"]


def test_the_defaults_learn(cli):
    epochs = cli.json(*TRAIN, "--threads", 1)["epochs"]
    assert len(epochs) == 10
    assert epochs[-1]["validation_loss"] < epochs[0]["validation_loss"]


def test_validation_scores_what_run_gives(cli, rng):
    # Where a class's images are all one file, it does not matter which are held back.
    photos = [f"data/{name}/1.png" for name in sorted(COLOURS)]
    for photo in photos:
        for other in set(Path(photo).parent.iterdir()) - {Path(photo)}:
            shutil.copy(photo, other)
    report = cli.json(*QUICK)
    score = report["epochs"][report["best_epoch"] - 1]
    logits = np.concat([cli.output("out.onnx", photo) for photo in photos])
    losses = np.log(np.exp(logits).sum(1)) - logits.diagonal()
    held_back = [3, 2, 4]
    assert score["validation_loss"] == pytest.approx(
        np.average(losses, weights=held_back), abs=1e-6
    )
    right = logits.argmax(1) == range(3)
    assert score["validation_accuracy"] == pytest.approx(np.average(right, weights=held_back))


def test_the_stored_settings_are_defaults_for_run(cli, rng):
    cli.text(*QUICK)
    photo = "data/red/1.png"
    expected = cli.output("out.onnx", photo, "--preprocess", "imagenet")
    np.testing.assert_array_equal(cli.output("out.onnx", photo), expected)
    assert "ok:" in cli.text("verify", "out.onnx", photo)
    np.save("x.npy", rng.standard_normal((1, 3, 12, 16)))
    assert "sky blue" in cli.text("run", "out.onnx", "x.npy")
    Path("labels.txt").write_text("uno\ndos\ntres\n")
    assert "tres" in cli.text("run", "out.onnx", photo, "--labels", "labels.txt")

    model = onnx.load("out.onnx")
    onnx.helper.set_model_props(model, {"faltung.preprocess": "other"})
    onnx.save(model, "out.onnx")
    cli.refuses(["run", "out.onnx", photo], '"other"', "unknown")


def test_accumulated_gradients_follow_whole_batches(cli):
    cli.text(*QUICK)
    expected = weights()
    save_model(batch=1, body=ONE_IMAGE_ONLY)
    assert "accumulated 1 at a time" in cli.text(*QUICK)
    assert_same_weights(weights(), expected)


def test_two_ranks_follow_one_process(cli):
    cli.text(*QUICK)
    expected = weights()
    Path("out.onnx").unlink()
    text = subprocess.check_output([*MPIRUN, "faltung", *QUICK], text=True, timeout=120)
    assert "over 2 ranks" in text
    assert text.count("epoch 2/2") == 1
    assert_same_weights(weights(), expected)


def test_each_rank_drops_its_own_elements():
    save_model(body=SPARSE, classes=3)
    one_step = [*MPIRUN, "faltung", *TRAIN, "--epochs", "1", "--batch", "36"]
    subprocess.run(one_step, timeout=120, check=True)
    assert np.mean(weights()["gain"] == 1) == pytest.approx(0.97**36, abs=0.06)


def test_a_failure_on_one_rank_ends_the_job():
    command = [*MPIRUN, "faltung", *TRAIN[:-1], "missing/out.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode != 0
    assert "missing/out.onnx: cannot write it" in result.stderr


@pytest.mark.parametrize(
    "model", [{"body": NORM_AND_DROPOUT}, {"batch": 1, "body": ONE_IMAGE_ONLY}]
)
def test_a_killed_run_resumes_to_the_same_bits(cli, model):
    save_model(**model)
    words = [*TRAIN, "--epochs", "3", "--batch", "18"]
    report = cli.json(*words, "--threads", 1)
    expected = Path("out.onnx").read_bytes()
    Path("out.onnx").write_bytes(b"previous")

    kill_after_an_epoch(["faltung", *words, "--threads", "2"])
    assert Path("out.onnx").read_bytes() == b"previous"
    Path("data").rename("moved")
    words[words.index("data")] = "moved"
    assert cli.json(*words, "--threads", 5, "--resume") == report
    assert Path("out.onnx").read_bytes() == expected
    assert not CHECKPOINT.exists()


def test_the_seed_decides_the_result(cli):
    save_model(classes=3)
    assert cli.json(*QUICK, "--seed", 1)["epochs"] != cli.json(*QUICK, "--seed", 2)["epochs"]


def test_resuming_another_run_is_refused(cli, rng):
    words = [*TRAIN, "--epochs", "4"]
    resume = [*words, "--resume"]
    cli.refuses(resume, str(CHECKPOINT), "no checkpoint")
    kill_after_an_epoch(["faltung", *words])
    saved = CHECKPOINT.read_bytes()

    cli.refuses([*TRAIN, "--resume", "--epochs", 5], "--epochs 4 (not 5)")
    for option, value in [("--lr", 0.5), ("--batch", 4), ("--seed", 1), ("--math", "strict")]:
        cli.refuses([*resume, option, value], str(CHECKPOINT), option, f"(not {value})")
    save_model(last="Softmax")
    cli.refuses(resume, "a different model")
    save_model()
    save_image("data/red/1.png", 0, rng)
    cli.refuses(resume, "a different data set")
    assert CHECKPOINT.read_bytes() == saved
    CHECKPOINT.write_bytes(saved[:-10])
    cli.refuses(resume, str(CHECKPOINT))


def test_clutter_changes_nothing(cli):
    cli.text(*QUICK)
    expected = Path("out.onnx").read_bytes()
    hidden = ["red/._1.png", ".git/a.png", "__MACOSX/red/._1.png"]
    for name in ["README", "red/a.HEIC", "red/b.heic", *hidden]:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("not an image")
    Path("data/red/9.png").rename("data/red/9")
    Path("data/grün/9.png").rename("data/grün/9.PNG")
    Path("data/sky blue/9").mkdir()
    Path("data/sky blue/9.png").rename("data/sky blue/9/nested.png")
    result = cli.run(*QUICK)
    assert "skipped data/README: " in result.stderr
    assert "skipped data/red/a.HEIC and 1 more like it" in result.stderr
    assert "data/__MACOSX: it holds no image" in result.stderr
    assert (result.returncode, Path("out.onnx").read_bytes()) == (0, expected)


def test_accents_from_macos_change_nothing(cli, rng):
    # Decomposed, each of these would sort before its neighbour: "grün" < "grz" and "é" < "f".
    for name in ["grz/é.png", "grz/f.png"]:
        save_image(f"data/{name}", 0, rng)
    assert "  grün: 15 images\n" in cli.text(*QUICK)
    expected = Path("out.onnx").read_bytes()
    for name in ["data/grz/é.png", "data/grün"]:
        Path(name).rename(unicodedata.normalize("NFD", name))
    cli.text(*QUICK)
    assert Path("out.onnx").read_bytes() == expected
    for i in range(2):
        save_image(f"data/grün/{i}.png", 1, rng)
    cli.refuses(QUICK, "two folders have this name")


def test_every_damaged_image_is_named(cli):
    os.truncate("data/red/1.png", 100)
    os.truncate("data/grün/2.jpg", 0)
    errors = cli.refuses(TRAIN)
    assert "data/red/1.png: " in errors
    assert "data/grün/2.jpg: " in errors
    assert not Path("out.onnx").exists()


def test_bad_data_sets(cli, rng):
    cli.refuses([*TRAIN[:3], "missing", *TRAIN[4:]], "missing", "No such file")
    cli.refuses([*TRAIN[:3], "data/red", *TRAIN[4:]], "data/red", "at least 2 classes")
    save_image("data/rare/0.png", 0, rng)
    cli.refuses(TRAIN, "data/rare", "at least 2 images")


def test_a_bad_output_is_found_before_training(cli):
    Path("link.onnx").symlink_to("model.onnx")
    Path("model.onnx.data").touch()
    for output in ["model.onnx", "./link.onnx", "model.onnx.data"]:
        cli.refuses([*TRAIN[:-1], output], output, "would overwrite the model")
    Path("astray").symlink_to("missing/out.onnx")
    for output in ["missing/out.onnx", "astray", "data", "model.onnx/out.onnx", "new/", "x" * 250]:
        cli.refuses([*TRAIN[:-1], output], output, "cannot write it")


def test_bad_options_and_models(cli, models):
    for option, value in [("--lr", 0), ("--lr", "nan"), ("--epochs", 0), ("--seed", -1)]:
        cli.refuses([*TRAIN, option, value], option)
    cli.refuses([*TRAIN, "--device", "abacus"], "abacus")
    save_model(batch=4, body="m = Softmax <axis = 0> (c) a = Relu (m)")
    cli.refuses([*TRAIN, "--batch", 6], "--batch 6", "fixed at 4")
    save_model(kind="uint8")
    cli.refuses(TRAIN, "model.onnx", "float32")
    models.pair()
    cli.refuses(TRAIN, "model.onnx", "one input")
    models.identity([1, 3, 8, 8])
    cli.refuses(TRAIN, "model.onnx")


def test_a_run_that_diverges_saves_nothing(cli):
    cli.refuses([*TRAIN, "--lr", 1e30, "--json"], "the loss is", "--lr")
    assert not Path("out.onnx").exists()


def test_only_a_terminal_gets_a_bar(cli):
    plain = cli.run(*QUICK)
    assert "\x1b" not in plain.stdout + plain.stderr
    assert plain.stdout.count(" left\n") == 2

    screen, terminal = pty.openpty()
    with subprocess.Popen(["faltung", *QUICK], stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", 0) as file:  # EIO ends it.
            while block := file.read(4096):
                drawn += block
    assert process.returncode == 0
    assert re.search(rb"\r\[#+\.+\] +\d+% +\d+:\d\d left", drawn)
    assert b"\r\x1b[Kepoch 2/2" in drawn
