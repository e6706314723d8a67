"""`bench`, `explain` and `devices`, and what all commands share."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper


def test_help_and_version(cli):
    assert re.fullmatch(r"faltung \d+\.\d+\.\d+\n", cli.text("--version"))
    for command in ["run", "bench", "explain", "verify", "devices"]:
        assert command in cli.text("--help")
        assert f"Example:\n  faltung {command}" in cli.text(command, "--help")


def test_the_manual_lists_every_option(cli):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    commands = re.findall(r"^  (\w+)  ", cli.text("--help"), re.MULTILINE)
    assert commands
    for command in commands:
        assert f"faltung {command}" in manual
        assert all(flag in manual for flag in re.findall(r"--\w+", cli.text(command, "--help")))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no command"),
        (["walk", "model.onnx"], '"walk" is not a command'),
        (["run"], "MODEL"),
        (["run", "model.onnx", "--tops", 5], "--tops"),
        (["run", "model.onnx", "--top", 0], "--top"),
        (["run", "model.onnx", "-o", ""], "empty"),
        (["run", "model.onnx", "--preprocess", "coco"], "imagenet"),
        (["bench", "model.onnx", "--threads", "many"], "--threads"),
        (["bench", "model.onnx", "--math", "quick"], "strict"),
        (["bench", "model.onnx", "--device", "abacus"], "abacus"),
        (["explain", "model.onnx", "--dot", "--json"], "exclude"),
    ],
)
def test_refuses_bad_flags(cli, models, words, cause):
    models.classifier()
    cli.refuses(words, cause)


@pytest.mark.parametrize("command", ["run", "bench", "explain", "verify"])
def test_refuses_a_bad_model(cli, models, command):
    cli.refuses([command, "model.onnx"], "model.onnx", "No such file")
    model = Path(models.classifier())
    model.write_bytes(model.read_bytes()[:500])
    cli.refuses([command, model], "model.onnx")
    nodes = [helper.make_node("Fold", ["x"], ["t"]), helper.make_node("Crease", ["t"], ["y"])]
    words = [command, models.save(nodes, {"x": [1]}, {"y": [1]})]
    message = cli.refuses(words, "model.onnx", "unsupported operators")
    assert "Fold" in message
    assert "Crease" in message


def test_devices(cli):
    names = [device["name"] for device in cli.json("devices")["devices"]]
    assert {"cpu", "reference"} <= set(names)
    assert [line.split()[0] for line in cli.text("devices").splitlines()] == names


def test_bench(cli, models):
    model = models.classifier()
    report = cli.json("bench", model, "--runs", 7, "--threads", 3, "--math", "strict", "--profile")
    assert (report["runs"], report["threads"], report["math"]) == (7, 3, "strict")
    times = [report["latency_ms"][key] for key in ["min", "p10", "median", "p90", "max"]]
    assert times == sorted(times)
    assert min(times[0], report["load_ms"], report["first_run_ms"]) > 0
    assert 0 < report["memory"]["arena"] < report["memory"]["peak_resident"]
    assert [step["name"] for step in report["profile"] if step["op"] == "conv"] == ["stem"]

    result = cli.run("bench", model, "--profile")
    assert "batch of 1" in result.stderr
    for part in ["float32[1,3,32,32]", "load", "first run", "median", "peak resident", "conv"]:
        assert part in result.stdout


def test_shapes(cli, models):
    def shapes(*words):
        return [value["shape"] for value in cli.json("explain", *words)["inputs"]]

    model = models.classifier(("n", 3, "h", None))
    assert shapes("--shape", "x=2x3x8x9", model) == shapes(model, "--shape", "2,3,8,9")
    assert shapes(model, "--shape", "2x3x8x9") == [[2, 3, 8, 9]]
    cli.refuses(["bench", model], "model.onnx", "--shape x=1x3x?x?")
    for shape, cause in [
        ("x=1x4x8x8", "does not fit"),
        ("z=1x3x8x8", 'input "x"'),
        ("1x3x8x", "expected sizes"),
        ("1x3x-8x8", "expected sizes"),
        ("1x3x8x8.5", "expected sizes"),
        ("1x3x9999999999x9999999999", "too large"),
    ]:
        cli.refuses(["bench", model, "--shape", shape], cause)

    model = models.pair()
    assert shapes(model, "--shape", "b=4x5") == [[4, 5], [4, 5]]
    cli.refuses(["explain", model, "--shape", "4x5"], "name")
    cli.refuses(["explain", model, "--shape", "a=4x5", "--shape", "a=4x5"], "twice")
    cli.refuses(["explain", model, "--shape", "a=4x5", "--shape", "b=4x6"], "5", "6")


def test_explain(cli, models):
    model = models.classifier()
    report = cli.json("explain", model)
    (conv,) = [step for step in report["steps"] if step["op"] == "conv"]
    assert (conv["name"], conv["device"], conv["flops"]) == ("stem", "cpu", 2 * 8 * 27 * 32 * 32)

    graph, steps = cli.text("explain", model).split("\nSteps\n")
    assert '"stem": float32[1,8,32,32]' in graph
    assert conv["algorithm"] in steps
    assert '"stem"' not in cli.text("explain", model, "--depth", 1).split("\nSteps\n")[0]

    dot = cli.text("explain", model, "--dot")
    assert dot.startswith("digraph")
    assert dot.endswith("}\n")
    assert "stem" in dot


def test_every_command_takes_a_shape_that_depends_on_data(cli):
    text = """<ir_version: 8, opset_import: ["": 17]>
    prefix (float[5] x) => (float[n] y) {
        end = ArgMax (x)
        start = Constant <value_ints = [0]> ()
        part = Slice (x, start, end)
        y = Neg (part)
    }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    np.save("x.npy", np.float32([1, -2, 3, 9, 0]))
    assert cli.output("model.onnx", "x.npy").tolist() == [-1, 2, -3]
    assert cli.json("verify", "model.onnx", "x.npy", "--grad")["ok"]
    assert cli.json("bench", "model.onnx", "--runs", 2, "--profile")["profile"][0]["name"] == "end"
    assert "slice" in cli.text("explain", "model.onnx")
    assert cli.text("explain", "model.onnx", "--dot").startswith("digraph")
