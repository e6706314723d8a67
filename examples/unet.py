"""Trains a small U-Net to find discs and squares, and saves it for `faltung run --draw`.

The pictures and their masks are drawn here. For your own, replace `batch`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung as ft
from faltung import nn

LABELS = "background", "disc", "square"


def batch(
    rng: np.random.Generator, count: int, side: int = 48
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Noisy pictures of a reddish disc and a bluish square, and the class of each pixel."""
    rows, columns = np.ogrid[:side, :side]
    masks = np.zeros((count, side, side), np.int64)
    for mask in masks:
        for label, distance in (1, np.hypot), (2, np.maximum):
            y, x = side * rng.uniform(0.2, 0.8, 2)
            mask[distance(abs(rows - y), abs(columns - x)) < side * rng.uniform(0.1, 0.2)] = label
    colours = np.array([[0.5, 0.5, 0.5], [0.6, 0.45, 0.45], [0.45, 0.45, 0.6]])
    return rng.normal(colours[masks].transpose(0, 3, 1, 2), 0.1).clip(0, 1), masks


def block(inputs: int, outputs: int) -> nn.Layer:
    return nn.Sequential(
        nn.Conv(inputs, outputs, 3, padding="same"), nn.BatchNorm(outputs), ft.relu
    )


def level(inputs: int, width: int, below: nn.Layer) -> nn.Layer:
    """`below` works at half the size, and doubles the channels."""
    down, up = block(inputs, width), block(3 * width, width)
    lower = nn.Sequential(nn.MaxPool(2), below, nn.Upsample(2, mode="linear"))

    def forward(x: ft.Expr, training: bool) -> ft.Expr:
        skip = down(x, training)
        return up(ft.concat([skip, lower(skip, training)], axis=1), training)

    return nn.Layer(forward, {"down": down, "lower": lower, "up": up})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets unet.onnx, and shapes.png to try it on")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    net = nn.Sequential(level(3, 8, level(8, 16, block(16, 32))), nn.Conv(8, len(LABELS), 1))
    x, masks = ft.input("x", ("n", 3, 48, 48)), ft.input("masks", ("n", 48, 48), "int64")
    logits = net(x, training=True)
    loss = (
        ft.cross_entropy(logits, masks).mean() + ft.dice_loss(ft.softmax(logits, 1), masks).mean()
    )
    optimizer = ft.optim.AdamW(net.parameters)
    schedule = ft.optim.cosine_schedule(1e-2, args.steps, warmup=args.steps // 10)
    step = ft.function([x, masks], loss, updates=optimizer.updates(loss))

    rng = np.random.default_rng(0)
    for number in range(args.steps):
        optimizer.lr = schedule(number)
        step(*batch(rng, 8))

    right = ft.function([x, masks], (net(x).argmax(1) == masks).mean())(*batch(rng, 64))
    print(f"{right:.1%} of the pixels of new pictures are right")
    args.folder.mkdir(parents=True, exist_ok=True)
    metadata = {"faltung.task": "segment", "faltung.preprocess": "resize"}
    metadata["faltung.labels"] = "\n".join(LABELS)
    ft.save(args.folder / "unet.onnx", [x], {"logits": net(x)}, metadata=metadata)
    picture = batch(np.random.default_rng(8), 1)[0][0]
    ft.save_image(args.folder / "shapes.png", picture.repeat(5, 1).repeat(5, 2))


if __name__ == "__main__":
    main()
