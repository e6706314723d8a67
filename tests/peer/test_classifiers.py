"""Classifiers as PyTorch exports them give its results, from the command, Python and C++."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from skimage import data

import faltung as ft
from bench.networks import NETWORKS, export
from bench.timing import TOLERANCE, relative_error


@pytest.fixture(scope="module", params=["resnet18.a1_in1k", "resnet50.a1_in1k", "vgg16"])
def network(request):
    """Pretrained, but for the VGG, whose weights would be a download of 500 MB."""
    if request.param == "vgg16":
        return NETWORKS["vgg16"].seeded()
    return timm.create_model(request.param, pretrained=True).eval()


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # the models add up to gigabytes


@pytest.fixture
def photo(folder):
    Image.fromarray(data.chelsea()).save(folder / "cat.png")
    return folder / "cat.png"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def top_five(logits):
    return np.argsort(-logits[0])[:5].tolist()


def from_command(model, photo, folder):
    options = ["--preprocess", "imagenet", "--top", "5", "--json", "-o", folder / "out"]
    (output,) = json.loads(run("faltung", "run", model, photo, *options))["results"][0]["outputs"]
    return np.load(output["file"]), [entry["class"] for entry in output["top"][0]]


def from_cpp(model, photo, folder):
    lines = run("classify", model, photo, folder / "logits.npy").splitlines()
    return np.load(folder / "logits.npy"), [int(line.split()[0]) for line in lines]


@pytest.mark.parametrize("batch", ["fixed", "dynamic"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_logits_and_top_five(network, exporter, batch, photo, folder, request):
    x = ft.preprocess_imagenet(ft.load_image(photo)).reshape(1, 3, 224, 224)
    three = np.concat([x, x[..., ::-1], -x])
    with torch.no_grad():
        expected = network(torch.from_numpy(three)).numpy()

    # An example batch of 1 would make the exporter fix the size.
    example = torch.from_numpy(three if batch == "dynamic" else x)
    model = export(network, example, folder / "model.onnx", exporter, batch == "dynamic")
    function = ft.load(model).compile()
    (logits,) = function(x)
    results = {
        "command": from_command(model, photo, folder),
        "Python": (logits, top_five(logits)),
        "C++": from_cpp(model, photo, folder),
    }
    errors = {way: relative_error(result, expected[:1]) for way, (result, _) in results.items()}
    if batch == "dynamic":
        errors["batch of 3"] = relative_error(function(three)[0], expected)

    measured = ", ".join(f"{way} {error:.1e}" for way, error in errors.items())
    print(f"\n{request.node.callspec.id}: {measured}; top five {top_five(logits)}", end=" ")
    assert all(error < TOLERANCE for error in errors.values())
    assert [top for _, top in results.values()] == [top_five(expected)] * 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet50.a1_in1k", []),
        ("resnet18.a1_in1k", ["--grad"]),
        ("resnet18.a1_in1k", ["--grad", "--device", "opencl"]),
    ],
)
def test_verify_raises_no_false_alarm(name, options, photo, folder):
    network = timm.create_model(name, pretrained=True).eval()
    model = export(network, torch.zeros(1, 3, 224, 224), folder / "model.onnx")
    before = os.times()
    report = run("faltung", "verify", model, photo, "--preprocess", "imagenet", *options)
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    print(f"\n{report}{name}: {cpu:.1f} s of CPU, {after.elapsed - before.elapsed:.1f} s", end=" ")
    assert [line[:3] for line in report.splitlines()[1:]] == ["ok:"] * (2 if options else 1)
