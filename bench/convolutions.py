"""A single convolution as a case: its sizes, its work and its seeded data."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from .timing import Array

Pass = Literal["forward", "input_grad", "weight_grad"]
# What each pass takes besides the weights, "y" standing for the output's gradient.
OPERANDS: dict[Pass, str] = {"forward": "x", "input_grad": "y", "weight_grad": "xy"}


@lru_cache(maxsize=3)
def seeded(name: str, shape: tuple[int, ...]) -> Array:
    values = np.random.default_rng(ord(name)).random(shape, np.float32)
    values -= 0.5
    return values


@dataclass(frozen=True)
class Layer:
    """The kernel, stride, padding and dilation are the same on every axis."""

    x: tuple[int, ...]
    filters: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    # Every other weight, so that the result still shows whether it is right.
    subnormal: bool = False

    @property
    def rank(self) -> int:
        return len(self.x) - 2

    @property
    def flops(self) -> int:
        """Of any one pass, by the plain algorithm."""
        driver = self.shape("x" if self.transposed else "y")
        return 2 * math.prod(driver) * math.prod(self.shape("w")[1:])

    def shape(self, name: str) -> tuple[int, ...]:
        """Of "x", "w" or "y"."""
        batch, channels, *sizes = self.x
        overhang = (self.kernel - 1) * self.dilation + 1 - 2 * self.padding
        if self.transposed:
            matrix = channels, self.filters // self.groups
            sizes = [(size - 1) * self.stride + overhang for size in sizes]
        else:
            matrix = self.filters, channels // self.groups
            sizes = [(size - overhang) // self.stride + 1 for size in sizes]
        w = *matrix, *[self.kernel] * self.rank
        return {"x": self.x, "w": w, "y": (batch, self.filters, *sizes)}[name]

    def data(self, name: str) -> Array:
        values = seeded(name, self.shape(name))
        if name == "w" and self.subnormal:
            values = values.copy()
            values.ravel()[::2] *= np.finfo(np.float32).smallest_normal
        return values

    def __str__(self) -> str:
        words = [f"{name} {'x'.join(map(str, self.shape(name)))}" for name in "xw"]
        plain = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        words += [f"{key} {vars(self)[key]}" for key in plain if vars(self)[key] != plain[key]]
        return ", ".join(words + ["transposed"] * self.transposed)
