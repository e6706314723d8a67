"""The operations' definitions in plain NumPy and float64. Nothing here uses Faltung."""

import itertools
import math
from fractions import Fraction

import numpy as np


def sides(padding, axis, size, span, stride):
    if not isinstance(padding, str):
        entry = padding if isinstance(padding, int) else padding[axis]
        return (entry, entry) if isinstance(entry, int) else entry
    total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
    return {
        "valid": (0, 0),
        "half": (span // 2, span // 2),
        "full": (span - 1, span - 1),
        "same": (total // 2, total - total // 2),
        "causal": (span - 1, 0),
    }[padding]


class Convolution:
    """One problem's three passes, a kernel tap at a time."""

    def __init__(self, size, kernel, stride=1, padding="valid", dilation=1, groups=1, flip=False):
        self.size, self.kernel, self.groups, self.flip = size, kernel, groups, flip
        self.stride = np.broadcast_to(stride, len(size)).tolist()
        self.dilation = np.broadcast_to(dilation, len(size)).tolist()
        self.pads, self.output = [], []
        for axis, (i, k) in enumerate(zip(size, kernel, strict=True)):
            span = (k - 1) * self.dilation[axis] + 1
            self.pads.append(sides(padding, axis, i, span, self.stride[axis]))
            self.output.append((i + sum(self.pads[-1]) - span) // self.stride[axis] + 1)

    def taps(self):
        """Each tap's index in w, and the positions of the padded input that it meets."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.dilation, self.stride, self.output, strict=True)
            positions = [slice(t * d, t * d + (o - 1) * s + 1, s) for t, d, s, o in axes]
            yield (..., *(-1 - t if self.flip else t for t in tap)), (..., *positions)

    def pad(self, x):
        return np.pad(np.asarray(x, "float64"), [(0, 0), (0, 0), *self.pads])

    def grouped(self, a, axis=1):
        shape = (*a.shape[:axis], self.groups, a.shape[axis] // self.groups, *a.shape[axis + 1 :])
        return a.reshape(shape)

    def forward(self, x, w):
        shape = (len(x), len(w), *self.output)
        x, w = self.grouped(self.pad(x)), self.grouped(w, 0)
        terms = (np.einsum("ngc...,gmc->ngm...", x[at], w[tap]) for tap, at in self.taps())
        return sum(terms).reshape(shape)

    def input_grad(self, dy, w):
        dx = self.pad(np.zeros((len(dy), w.shape[1] * self.groups, *self.size)))
        dy, w = self.grouped(np.asarray(dy, "float64")), self.grouped(w, 0)
        for tap, at in self.taps():
            self.grouped(dx)[at] += np.einsum("ngm...,gmc->ngc...", dy, w[tap])
        return dx[
            (..., *(slice(p[0], p[0] + i) for p, i in zip(self.pads, self.size, strict=True)))
        ]

    def weight_grad(self, x, dy):
        dw = np.zeros((dy.shape[1], x.shape[1] // self.groups, *self.kernel))
        x, dy, axes = self.grouped(self.pad(x)), self.grouped(dy), "xyz"[: len(self.size)]
        for tap, at in self.taps():
            self.grouped(dw, 0)[tap] = np.einsum(f"ngm{axes},ngc{axes}->gmc", dy, x[at])
        return dw

    def unshared(self, x, w):
        filters = (slice(None), slice(None))
        y = np.zeros((len(x), len(w), *self.output))
        for at in np.ndindex(*self.output):
            y[filters + at] = self.forward(x, w[(slice(None), *at)])[filters + at]
        return y


def pool_windows(size, window, stride, padding, dilation, ceil_mode):
    """For each window of one axis: its positions in the data, and its count with the padding."""
    span = (window - 1) * dilation + 1
    before, after = sides(padding, 0, size, span, stride)
    count = (math.ceil if ceil_mode else math.floor)((size + before + after - span) / stride) + 1
    if ceil_mode and (count - 1) * stride >= size + before:
        count -= 1
    taps = [range(o * stride - before, o * stride - before + span, dilation) for o in range(count)]
    return [([q for q in t if 0 <= q < size], sum(q < size + after for q in t)) for t in taps]


def pool(kind, x, axes, dy, count_include_pad=True):
    """The result and its gradient, given `pool_windows` of each axis."""
    y, dx = np.zeros(dy.shape), np.zeros(x.shape)
    for at in np.ndindex(*dy.shape):
        windows = [axis[o] for axis, o in zip(axes, at[2:], strict=True)]
        cells = [at[:2] + q for q in itertools.product(*(data for data, _ in windows))]
        weight = 1
        if kind == "max":
            cells = [max(cells, key=x.__getitem__)]  # the first of several
        elif kind == "avg":
            weight /= math.prod(n for _, n in windows) if count_include_pad else len(cells)
        for cell in cells:
            y[at] += weight * x[cell]
            dx[cell] += weight * dy[at]
    return y, dx


def resize_matrix(size, output, scale, mode, coordinates, rounding="round_prefer_ceil", a=-0.75):
    """The (output, size) weights that resize one axis."""
    half = Fraction(1, 2)
    matrix = np.zeros((output, size))
    for o in range(output):
        at = {
            "half_pixel": (o + half) / scale - half,
            "asymmetric": o / scale,
            "align_corners": Fraction(o * (size - 1), max(output - 1, 1)),
        }[coordinates]
        nearest = {
            "floor": math.floor(at),
            "ceil": math.ceil(at),
            "round_prefer_ceil": math.floor(at + half),
            "round_prefer_floor": math.ceil(at - half),
        }[rounding]
        for q in range(math.floor(at) - 1, math.floor(at) + 3):
            d = float(abs(q - at))
            cubic = np.polyval([a + 2, -a - 3, 0, 1] if d <= 1 else [a, -5 * a, 8 * a, -4 * a], d)
            weight = {"nearest": q == nearest, "linear": max(0, 1 - d), "cubic": cubic}[mode]
            matrix[o, min(max(q, 0), size - 1)] += weight
    return matrix


def blocks(z, window):
    """(batch, channel, row, column) with each block's units on a last axis."""
    n, c, rows, columns = z.shape
    split = z.reshape(n, c, rows // window[0], window[0], columns // window[1], window[1])
    return split.swapaxes(3, 4).reshape(n, c, rows // window[0], columns // window[1], -1)


def prob_max_pool(z, t, window):
    """p, and h in blocks: a softmax over a block's units and its off state."""
    energies = np.concat([blocks(z, window), -t[..., None]], -1).astype("float64")
    h = np.exp(energies - np.logaddexp.reduce(energies, -1, keepdims=True))[..., :-1]
    return h.sum(-1), h


def philox(counter, key):
    """Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) on Python's integers."""
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * a, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def central_differences(f, x, step=1e-6):
    """The gradient of a scalar function, an element at a time."""
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([(f(x + move) - f(x - move)) / (2 * step) for move in moves], x.shape)
