"""The losses, adaptive pooling and non-maximum suppression, against their definitions in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax

import faltung as ft


def computed(device, build, *arrays):
    inputs = [ft.input(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
    function = ft.function(inputs, build(*inputs), device=device)
    assert function.verify(*arrays).ok
    return function(*arrays)


def binary(z, t, positive=1):
    return -positive * t * np.log(expit(z)) - (1 - t) * np.log(expit(-z))


def focal(z, t):
    return binary(z, t) * (t * expit(-z) + (1 - t) * expit(z)) ** 2 * (0.25 * t + 0.75 * (1 - t))


@pytest.mark.parametrize(
    ("name", "options", "definition"),
    [
        ("l1_loss", {}, lambda x, t: abs(x - t)),
        ("mse_loss", {"reduction": "sum"}, lambda x, t: np.sum((x - t) ** 2)),
        (
            "huber_loss",
            {"delta": 2},
            lambda x, t: np.where(abs(x - t) < 2, (x - t) ** 2 / 2, 2 * abs(x - t) - 2),
        ),
        ("binary_cross_entropy_with_logits", {"pos_weight": 3}, lambda z, t: binary(z, t, 3)),
        ("focal_loss", {"reduction": "mean"}, lambda z, t: focal(z, t).mean()),
        (
            "dice_loss",
            {"smooth": 100},
            lambda p, t: 1 - (2 * (p * t).sum(2) + 100) / ((p + t).sum(2) + 100),
        ),
    ],
)
def test_losses_of_pairs(device, rng, name, options, definition):
    x, t = 5 * rng.standard_normal((2, 3, 7), np.float32), rng.random((2, 3, 7), np.float32)
    loss = getattr(ft, name)
    assert_allclose(
        computed(device, lambda *pair: loss(*pair, **options), x, t),
        definition(np.float64(x), t),
        rtol=1e-4,
        atol=1e-6,
    )
    with pytest.raises(ft.ShapeError, match="targets"):
        loss(x, t[..., :1])


def test_cross_entropy_with_weights_smoothing_and_ignored_rows(device, rng):
    z, ids, weight = (
        rng.standard_normal((6, 4), np.float32),
        np.array([0, 255, 3, 1, 255, 3]),
        np.float32([1, 2, 3, 4]),
    )

    def loss(z, ids):
        return ft.cross_entropy(
            z, ids, weight=weight, ignore_index=255, label_smoothing=0.2, reduction="mean"
        )

    kept = ids != 255
    shares = 0.8 * np.eye(4)[ids[kept]] + 0.05
    expected = -(shares * weight * log_softmax(z[kept], 1)).sum() / weight[ids[kept]].sum()
    assert_allclose(computed(device, loss, z, ids), expected, rtol=1e-5)
    assert computed(device, loss, z, np.full(6, 255)) == 0


def test_dice_with_class_ids(device, rng):
    p, ids = rng.random((1, 3, 5), np.float32), np.array([[0, 2, 255, 1, 2]])
    seen, t = p[0][:, ids[0] != 255], np.eye(3)[:, [0, 2, 1, 2]]
    actual = computed(
        device, lambda p, ids: ft.dice_loss(p, ids, smooth=0, ignore_index=255), p, ids
    )
    assert_allclose(actual[0], 1 - 2 * (seen * t).sum(1) / (seen + t).sum(1), rtol=1e-5)
    with pytest.raises(ft.Error, match="255"):
        computed(device, ft.dice_loss, p, ids)


def test_adaptive_avg_pool(device, rng):
    x = rng.standard_normal((2, 3, 6, 5), np.float32)
    rows = x.reshape(2, 3, 3, 2, 5).mean(3)
    expected = np.stack([rows[..., :3].mean(3), rows[..., 2:].mean(3)], 3)
    assert_allclose(
        computed(device, lambda x: ft.adaptive_avg_pool(x, (3, 2)), x), expected, atol=1e-6
    )


def test_non_max_suppression(rng):
    starts = rng.uniform(-20, 20, (60, 2))
    boxes, scores, classes = (
        np.hstack([starts, starts + rng.uniform(10, 30, (60, 2))]),
        rng.random(60),
        rng.integers(0, 3, 60),
    )

    def iou(a, b):
        both = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return both / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both)

    expected = []
    for i in np.argsort(-scores):
        rivals = [j for j in expected if classes[j] == classes[i]]
        if scores[i] > 0.2 and all(iou(boxes[i], boxes[j]) <= 0.3 for j in rivals):
            expected.append(i)
    kept = ft.non_max_suppression(boxes, scores, 0.3, score_threshold=0.2, classes=classes)
    assert ft.function([], kept)().tolist() == expected + [-1] * (60 - len(expected))
