"""`faltung train` fine-tunes a default export of pretrained ResNet-18 with its own defaults."""

import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timm
import torch
from PIL import Image

import faltung as ft
from bench.networks import export

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]


def save_as_folders(part, folder, count):
    def read(name, header):
        data = gzip.decompress((FASHION_MNIST / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for i, image in enumerate(images[labels == label][:count]):
            Image.fromarray(image).save(folder / name / f"{i}.png")
    return folder


def faltung(*words):
    command = ["faltung", *words, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_resnet18_learns_fashion_mnist(tmp_path):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model = export(network, torch.zeros(1, 3, 224, 224), tmp_path / "resnet18.onnx")
    data, tuned = save_as_folders("train", tmp_path / "train", 200), tmp_path / "tuned.onnx"

    epochs = faltung("train", model, "--data", data, "-o", tuned)["epochs"]
    print("\nvalidation accuracy:", [epoch["validation_accuracy"] for epoch in epochs], end=" ")
    assert epochs[-1]["validation_accuracy"] > 0.8

    # On images from outside the data set, with no flags, and as ONNX Runtime reads the file.
    onnx.checker.check_model(tuned)
    session = onnxruntime.InferenceSession(tuned)
    photos = sorted(save_as_folders("t10k", tmp_path / "test", 10).glob("*/*.png"))
    right = 0
    for photo, result in zip(photos, faltung("run", tuned, *photos)["results"], strict=True):
        best = result["outputs"][0]["top"][0][0]
        x = ft.preprocess_imagenet(ft.load_image(photo))[None]
        assert session.run(None, {session.get_inputs()[0].name: x})[0].argmax() == best["class"]
        right += best["label"] == photo.parent.name
    print(f"test images right: {right} of {len(photos)}", end=" ")
    assert right > 0.7 * len(photos)
