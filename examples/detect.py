"""Runs a YOLO detector, as Ultralytics exports it, on each picture in a folder.

`faltung run MODEL FOLDER` does the same. This shows the steps, for a program of your own.
"""

import argparse
from pathlib import Path

import numpy as np

import faltung as ft


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", type=Path, help="with a fixed size, and an output of [1,4+classes,n]"
    )
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    model = ft.load(args.model)
    x = ft.input("x", model.inputs[0].shape or ())
    height, width = (int(size) for size in x.shape[2:])
    candidates = model(x)[0][0].T
    centres, sizes, scores = candidates[:, :2], candidates[:, 2:4], candidates[:, 4:]
    corners = ft.concat([centres - sizes / 2, centres + sizes / 2], axis=1)
    classes, best = scores.argmax(1), scores.max(1)
    kept = ft.non_max_suppression(corners, best, 0.7, score_threshold=0.25, classes=classes)
    detect = ft.function([x], [kept, corners, classes, best])

    for path in sorted(args.folder.iterdir()):
        image = ft.load_image(path)
        _, rows, columns = image.shape
        order, boxes, ids, confidences = detect(
            ft.preprocess_image(image, height, width, fit="letterbox")[None]
        )
        place = ft.place_image(rows, columns, height, width, "letterbox")
        for i in order[order >= 0]:
            shares = (boxes[i].reshape(2, 2) - (place.left, place.top)) / (
                place.width,
                place.height,
            )
            box = np.round(shares.clip(0, 1) * (columns, rows)).astype(int).ravel()
            print(f"{path.name}: class {ids[i]}, score {confidences[i]:.2f}, box {box.tolist()}")


if __name__ == "__main__":
    main()
