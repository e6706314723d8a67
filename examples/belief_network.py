"""Trains a two-layer convolutional deep belief network on photographs, and draws its filters.

The model is that of Lee, Grosse, Ranganath and Ng (2009). Each layer is a convolutional restricted
Boltzmann machine with probabilistic max pooling, trained without labels by contrastive divergence
on the pooled units of the layer below.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage import color, data

import faltung as ft

Array = NDArray[np.float32]

PHOTOS = ["astronaut", "camera", "chelsea", "coffee", "rocket", "grass", "brick", "gravel"]
PATCH = 41
BATCH = 2
POOL = 2
# Of a pixel, given the hidden units.
VARIANCE = 0.2**2
RATE = 0.015
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01
# The share of hidden units that should be on, and how hard each filter is pushed toward it.
ACTIVITY = 0.003
SPARSITY_GAIN = 5


def whitened(photo: NDArray[np.uint8]) -> Array:
    """The photo in grey, with the flat spectrum that Olshausen and Field's filter gives."""
    grey = color.rgb2gray(photo) if photo.ndim == 3 else photo / 255
    f = np.hypot(np.fft.fftfreq(grey.shape[0])[:, None], np.fft.rfftfreq(grey.shape[1]))
    flat = np.fft.irfft2(np.fft.rfft2(grey) * f * np.exp(-((f / 0.4) ** 4)), grey.shape)
    # The transform joins opposite borders, which makes edges that the photo does not have.
    inner = flat[8:-8, 8:-8]
    return np.asarray(inner * np.sqrt(0.1) / inner.std(), np.float32)


def patches(photos: list[Array], count: int, rng: np.random.Generator) -> Array:
    """Squares from random places, each flipped or turned at random."""
    result = np.empty((count, 1, PATCH, PATCH), np.float32)
    for patch in result:
        photo = photos[rng.integers(len(photos))]
        row, column = rng.integers(np.subtract(photo.shape, PATCH))
        square = photo[row : row + PATCH, column : column + PATCH]
        patch[0] = np.rot90(square if rng.integers(2) else square.T, int(rng.integers(4)))
    return result


def logit(p: float) -> float:
    return math.log(p / (1 - p))


class Layer:
    """A convolutional restricted Boltzmann machine with probabilistic max pooling."""

    def __init__(self, filters: int, kernel: int, seed: int, below: "Layer | None" = None) -> None:
        """The first layer's visible units are Gaussian pixels. Any other's are binary."""
        self.filters: int = filters
        self.below, self.kernel, self.rng = below, kernel, ft.Random(seed)
        shape = (filters, below.filters if below else 1, kernel, kernel)
        self.w = ft.parameter(0.01 * np.random.default_rng(seed).standard_normal(shape, np.float32))
        # Units start as rarely on as they should end up.
        self.b = ft.parameter(np.full(filters, VARIANCE * logit(ACTIVITY), np.float32))

    def visible(self, image: ft.Expr) -> ft.Expr:
        """What the layer sees of an image: its pixels, or the pooling units below."""
        if not self.below:
            return image
        return ft.prob_max_pool(self.below.up(self.below.visible(image)), POOL)[0]

    def up(self, v: ft.Expr) -> ft.Expr:
        """The input of the hidden units."""
        return ft.conv(v, self.w, self.b) / VARIANCE

    def hidden(self, v: ft.Expr) -> ft.Expr:
        """The probability that each hidden unit is on."""
        return ft.prob_max_pool(self.up(v), POOL)[1]

    def down(self, h: ft.Expr) -> ft.Expr:
        """The mean of the visible units."""
        total = ft.conv_transpose(h, self.w)
        # The visible units' means are known, so their bias is not learnt: whitened pixels have
        # none, and a pooling unit is on as often as all of its hidden units together.
        return ft.sigmoid(total / VARIANCE + logit(POOL**2 * ACTIVITY)) if self.below else total

    def updates(self, v: ft.Expr) -> dict[ft.Parameter, ft.Expr]:
        """One step of contrastive divergence, with momentum."""
        _, h, _, sample = ft.prob_max_pool(self.up(v), POOL, rng=self.rng)
        dream = self.down(sample)
        dream_h = self.hidden(dream)

        def correlation(v: ft.Expr, h: ft.Expr) -> ft.Expr:
            positions = h.shape[0] * h.shape[2] * h.shape[3]
            return ft.conv_weight_grad(v, h, (self.kernel, self.kernel)) / positions

        dw = correlation(v, h) - correlation(dream, dream_h) - WEIGHT_DECAY * self.w
        db = ft.mean(h - dream_h + SPARSITY_GAIN * (ACTIVITY - h), axis=(0, 2, 3))
        result: dict[ft.Parameter, ft.Expr] = {}
        for parameter, ascent in [(self.w, dw), (self.b, db)]:
            velocity = ft.parameter(np.zeros_like(parameter.value))
            result[velocity] = MOMENTUM * velocity + RATE * ascent
            result[parameter] = parameter + result[velocity]
        return result

    def as_pixels(self) -> Array:
        """Each filter as an image: above the first layer, a weighted sum of the filters below."""
        if not self.below:
            return self.w.value[:, 0]
        images = ft.conv_transpose(self.w, self.below.as_pixels()[:, None], stride=POOL)
        return np.asarray(ft.function([], images[:, 0])())


def relative_error(v: ft.Expr, reconstruction: ft.Expr) -> ft.Expr:
    """The squared error, as a share of that of reconstructing nothing."""
    return ft.sum(ft.square(v - reconstruction)) / ft.sum(ft.square(v))


def train(name: str, layer: Layer, photos: list[Array], steps: int, threads: int | None) -> None:
    rng = np.random.default_rng(0)
    image = ft.input("image", ("n", 1, PATCH, PATCH))
    v = layer.visible(image)
    h = layer.hidden(v)
    step = ft.function([image], [], updates=layer.updates(v), threads=threads)
    measure = ft.function([image], [relative_error(v, layer.down(h)), ft.mean(h)], threads=threads)
    probe = patches(photos, 32, rng)
    for i in range(steps + 1):
        if i > 0:
            step(patches(photos, BATCH, rng))
        if i % math.ceil(steps / 5) == 0 or i == steps:
            error, on = measure(probe)
            print(f"{name}, step {i:4}: reconstruction error {error:.3f}, {on:.2%} of units on")


def sheet(filters: Array) -> NDArray[np.uint8]:
    """The filters in rows of eight, each at full contrast."""
    tiles = []
    for weights in filters:
        grey = (127.5 * (1 + weights / np.abs(weights).max())).astype(np.uint8)
        large = Image.fromarray(grey).resize((90, 90), Image.Resampling.NEAREST)
        tiles.append(np.pad(np.asarray(large), 3, constant_values=255))
    return np.block([tiles[i : i + 8] for i in range(0, len(tiles), 8)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="gets the filters, the first layer's on top")
    parser.add_argument("--steps", type=int, default=3000, help="for each layer")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    photos = [whitened(getattr(data, name)()) for name in PHOTOS]
    first = Layer(filters=24, kernel=10, seed=1)
    second = Layer(filters=32, kernel=5, seed=2, below=first)
    train("layer 1", first, photos, args.steps, args.threads)
    train("layer 2", second, photos, args.steps, args.threads)

    args.picture.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack([sheet(layer.as_pixels()) for layer in (first, second)])).save(
        args.picture
    )
    print(f"saved {args.picture}")


if __name__ == "__main__":
    main()
