"""Runs the `faltung` command on PATH, in a scratch folder, on models that each test makes."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper


class Command:
    def run(self, *words, stdout=subprocess.PIPE):
        command = ["faltung", *map(str, words)]
        return subprocess.run(
            command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120, check=False
        )

    def text(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *words):
        return json.loads(self.text(*words, "--json"), parse_constant=pytest.fail)

    def output(self, *words):
        """The one output of `faltung run`, through a .npy file."""
        (result,) = self.json("run", *words, "-o", "out")["results"]
        (output,) = result["outputs"]
        return np.load(output["file"])

    def refuses(self, words, *causes):
        result = self.run(*words)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        for cause in causes:
            assert cause in result.stderr.splitlines()[0]
        return result.stderr


class Models:
    def save(self, nodes, inputs, outputs, weights=None, dtype="float32"):
        """`inputs` and `outputs` map names to shapes."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = helper.make_graph(
            nodes,
            "test",
            [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
            [helper.make_tensor_value_info(name, kind, shape) for name, shape in outputs.items()],
            [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "model.onnx")
        return "model.onnx"

    def identity(self, shape, dtype="float32", outputs=("y",)):
        nodes = [helper.make_node("Identity", ["x"], [name]) for name in outputs]
        return self.save(nodes, {"x": shape}, dict.fromkeys(outputs, shape), dtype=dtype)

    def pair(self):
        """y = a + relu(b), which tells its inputs apart."""
        nodes = [helper.make_node("Relu", ["b"], ["r"]), helper.make_node("Add", ["a", "r"], ["y"])]
        return self.save(nodes, {"a": ["n", "m"], "b": ["n", "m"]}, {"y": ["n", "m"]})

    def classifier(self, shape=("n", 3, 32, 32)):
        rng = np.random.default_rng(1)
        weights = {
            "w": rng.standard_normal((8, 3, 3, 3), np.float32),
            "fc": rng.standard_normal((8, 10), np.float32),
        }
        nodes = [
            helper.make_node("Conv", ["x", "w"], ["c"], name="stem", pads=[1] * 4),
            helper.make_node("Relu", ["c"], ["r"]),
            helper.make_node("GlobalAveragePool", ["r"], ["p"]),
            helper.make_node("Flatten", ["p"], ["f"]),
            helper.make_node("Gemm", ["f", "fc"], ["logits"]),
        ]
        return self.save(nodes, {"x": shape}, {"logits": [shape[0], 10]}, weights)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    return Command()


@pytest.fixture
def models():
    return Models()
