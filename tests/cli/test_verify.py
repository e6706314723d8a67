"""`faltung verify`."""

import json

import numpy as np
from onnx import helper
from PIL import Image


def test_random_input(cli, models):
    model = models.classifier()
    report = cli.json("verify", model, "--shape", "2x3x32x32", "--threads", 3, "--math", "strict")
    (result,) = report["results"]
    assert report["ok"] is result["ok"] is True
    assert (result["files"], result["threads"], result["math"]) == ([], 3, "strict")
    assert result["inputs"][0]["shape"] == [2, 3, 32, 32]
    assert result["steps"] >= 3
    assert result["derivatives"] == 0
    assert "fault" not in result
    assert "non_finite" not in result

    text = cli.text("verify", model, "--grad")
    assert text.startswith("model.onnx on random input\nok: ")
    assert "agree with finite differences" in text


def test_images_and_named_files(cli, models, rng):
    Image.fromarray(rng.integers(0, 256, (50, 70, 3), np.uint8)).save("photo.png")
    text = cli.text("verify", models.classifier(), "photo.png", "--preprocess", "imagenet")
    assert text.startswith("model.onnx on photo.png\nok: ")
    for name in "ab":
        np.save(name, rng.standard_normal((2, 3)))
    (result,) = cli.json("verify", models.pair(), "b=b.npy", "a.npy", "--grad")["results"]
    assert (result["files"], result["derivatives"]) == (["a.npy", "b.npy"], 1)


def test_the_first_nan_is_named_and_is_no_fault(cli, models):
    nodes = [
        helper.make_node("Log", ["x"], ["t"], name="logarithm"),
        helper.make_node("MatMul", ["t", "t"], ["y"], name="later"),
    ]
    model = models.save(nodes, {"x": [2, 2]}, {"y": [2, 2]})
    np.save("good.npy", [[1, 2], [3, 4]])
    np.save("bad.npy", [[1, 2], [-3, 4]])
    good, bad = cli.json("verify", model, "good.npy", "bad.npy")["results"]
    found = bad["non_finite"]
    assert "non_finite" not in good
    assert (found["node"], found["index"], found["actual"]) == ("logarithm", [1, 0], "nan")
    assert found["message"] in cli.text("verify", model, "bad.npy")


def test_a_fault_gives_status_1(cli, models):
    # A staircase's derivative is 0, but this one is so fine that differences see a slope.
    nodes = [helper.make_node("Mul", ["x", "k"], ["t"]), helper.make_node("Round", ["t"], ["y"])]
    model = models.save(nodes, {"x": [4]}, {"y": [4]}, {"k": np.float32(1e13)})
    assert cli.json("verify", model)["ok"]
    text, machine = (cli.run("verify", model, "--grad", *more) for more in ([], ["--json"]))
    assert text.returncode == machine.returncode == 1
    report = json.loads(machine.stdout)
    fault = report["results"][0]["fault"]
    assert (report["ok"], fault["kind"], fault["actual"]) == (False, "gradient", 0)
    assert f"FAILED: {fault['message']}" in text.stdout


def test_refusals(cli, models):
    model = models.pair()
    np.save("a.npy", np.ones((2, 3)))
    np.save("b.npy", np.ones((2, 4)))
    for words, *causes in [
        ([], "model.onnx", "--shape"),
        (["a.npy"], 'no file is given for input "b"'),
        (["a.npy", "gone.npy"], "gone.npy", "No such file"),
        (["a.npy", "b.npy"], "model.onnx on a.npy, b.npy", "3", "4"),
        (["a.npy", "a.npy", "--shape", "a=2x3"], "--shape is for random input"),
        (["--shape", "a=2x3", "--preprocess", "imagenet"], "--preprocess needs"),
        (["a.npy", "a.npy", "--device", "reference"], "nothing to be compared with"),
    ]:
        cli.refuses(["verify", model, *words], *causes)
