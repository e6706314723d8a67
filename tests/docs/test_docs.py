"""The tutorial's code runs and prints what its comments say, and the reference omits no name."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from PIL import Image

import faltung as ft

ROOT = Path(__file__).parents[2]

# Has ResNet-18's input and output, without its download.
STAND_IN = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[1,3,224,224] x) => (float[1,1000] y) {
    c = Conv <strides = [32, 32]> (x, w)
    p = GlobalAveragePool (c)
    y = Flatten (p)
}
"""


def tutorial(language, page="tutorial.md"):
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_tutorials_python(tmp_path, rng):
    model = parser.parse_model(STAND_IN)
    weights = rng.standard_normal((1000, 3, 3, 3), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "resnet18.onnx")
    Image.fromarray(rng.integers(0, 256, (300, 451, 3), np.uint8)).save(tmp_path / "cat.png")

    # The mark tells the lines that a comment promises from the others.
    promise = re.compile(r"^print\((.*)\)  # (.*)$", re.MULTILINE)
    code = tutorial("python")
    printed = run(sys.executable, "-c", promise.sub(r"print('=>', \1)", code), cwd=tmp_path)
    promised = [text for _, text in promise.findall(code)]
    assert promised
    assert re.findall(r"^=> (.*)$", printed, re.MULTILINE) == promised


def test_the_readmes_python(tmp_path):
    printed = run(sys.executable, "-c", tutorial("python", "../README.md"), cwd=tmp_path)
    loss, report = printed.split("\n", 1)
    assert 0 < float(loss) < 10
    assert report.startswith("ok")


def test_the_tutorials_cpp(tmp_path):
    code, library = tutorial("cpp"), ROOT / "build/dev/bin"
    (tmp_path / "main.cc").write_text(code)
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    run(
        "c++", *flags, "main.cc", f"-L{library}", f"-Wl,-rpath,{library}", "-lfaltung", cwd=tmp_path
    )
    assert run("./a.out", cwd=tmp_path).splitlines() == re.findall(r"; +// (.*)", code)


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text()))
    assert {name for name in dir(ft._core) if not name.startswith("_")} - listed == set()


def test_the_training_pages_python(tmp_path):
    check = "assert (predict(images).argmax(1) == labels).all(); print(first_epoch)"
    code = tutorial("python", "training.md") + check
    assert run(sys.executable, "-c", code, cwd=tmp_path) == "20\n"
