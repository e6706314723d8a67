"""Trains a small convolutional network on Fashion-MNIST, and saves it as ONNX.

The data is Debian's package dataset-fashion-mnist. The model takes pixels from 0 to 1.
"""

import argparse
import gzip
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung as ft
from faltung import nn

BATCH, PEAK_RATE, WARM_UP = 64, 3e-3, 0.15
CLASSES = ["T-shirt", "trouser", "pullover", "dress", "coat"]
CLASSES += ["sandal", "shirt", "sneaker", "bag", "ankle boot"]


def read(folder: Path, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The images and the labels of "train" or "t10k"."""
    pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return images / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)


def small_cnn(rng: ft.Random) -> nn.Layer:
    def block(inputs: int, outputs: int) -> nn.Layer:
        conv = nn.Conv(inputs, outputs, 3, padding="same", bias=False, rng=rng)
        return nn.Sequential(conv, nn.BatchNorm(outputs), ft.relu, nn.MaxPool(2))

    return nn.Sequential(
        block(1, 32),
        block(32, 64),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128, rng=rng),
        ft.relu,
        nn.Linear(128, 10, rng=rng),
    )


def show_progress(epoch: int, done: float, loss: float) -> None:
    if sys.stderr.isatty():
        line = f"epoch {epoch} [{'#' * int(30 * done):30}] loss {loss:.3f}" if done < 1 else ""
        print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--device", default="cpu", help="one that `faltung devices` lists")
    parser.add_argument("--math", default="default", help="such as bfloat16")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=Path, help="a .npy file to write a test image to")
    args = parser.parse_args()
    try:
        images, labels = read(args.data, "train")
        test_images, test_labels = read(args.data, "t10k")
    except OSError as error:
        parser.error(f"{error}; install dataset-fashion-mnist, or give --data")

    network = small_cnn(ft.Random(args.seed))
    x = ft.input("image", ("n", 1, 28, 28))
    t = ft.input("label", ("n",), "int64")
    loss = ft.mean(ft.cross_entropy(network(x, training=True), t))
    optimizer = ft.optim.AdamW(network.parameters)
    updates = optimizer.updates(loss)
    step = ft.function([x, t], loss, updates=updates, device=args.device, math=args.math)
    logits = network(x)
    is_right = ft.equal(ft.argmax(logits, axis=1), t)
    count_right = ft.function([x, t], ft.sum(is_right), device=args.device, math=args.math)

    shuffler = np.random.default_rng(args.seed)
    steps = len(images) // BATCH
    for epoch in range(args.epochs):
        start, total = time.perf_counter(), 0.0
        order = shuffler.permutation(len(images))
        for i in range(steps):
            # The rate rises to its peak, and then falls to nothing.
            done = (epoch + (i + 0.5) / steps) / args.epochs
            optimizer.lr = PEAK_RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            batch = order[i * BATCH : (i + 1) * BATCH]
            total += float(step(images[batch], labels[batch]))
            show_progress(epoch + 1, (i + 1) / steps, total / (i + 1))
        right = sum(
            int(count_right(test_images[i : i + BATCH], test_labels[i : i + BATCH]))
            for i in range(0, len(test_images), BATCH)
        )
        print(
            f"epoch {epoch + 1}: loss {total / steps:.3f}, "
            f"test accuracy {right / len(test_images):.2%}, {time.perf_counter() - start:.1f} s",
            flush=True,
        )
    ft.save(args.output, [x], [logits], metadata={"faltung.labels": "\n".join(CLASSES)})
    if args.sample:
        np.save(args.sample, test_images[:1])
        print(f"{args.sample} is of the class: {CLASSES[test_labels[0]]}")


if __name__ == "__main__":
    main()
