"""From the same weights and batches, training a small CNN follows PyTorch."""

import numpy as np
import pytest
import torch

import faltung as ft
from faltung import nn


@pytest.mark.parametrize(
    ("name", "options", "clip_norm"),
    [
        ("Adam", {"lr": 1e-3}, None),
        ("AdamW", {"lr": 1e-3, "weight_decay": 0.5}, 1.0),
        ("SGD", {"lr": 3e-3, "momentum": 0.9, "weight_decay": 0.01}, None),
        ("SGD", {"lr": 1e-2, "momentum": 0.9, "nesterov": True}, 1.0),
    ],
)
def test_ten_steps(name, options, clip_norm, rng):
    ours, theirs = [], []
    for i, o in [(1, 32), (32, 64)]:
        # Before a batch norm, a bias's gradient is rounding noise, which Adam would magnify.
        ours += [nn.Conv(i, o, 3, padding=1, bias=False), nn.BatchNorm(o), ft.relu, nn.MaxPool(2)]
        theirs += [torch.nn.Conv2d(i, o, 3, padding=1, bias=False), torch.nn.BatchNorm2d(o)]
        theirs += [torch.nn.ReLU(), torch.nn.MaxPool2d(2)]
    ours += [nn.Flatten(), nn.Linear(3136, 128), ft.relu, nn.Linear(128, 10)]
    theirs += [torch.nn.Flatten(), torch.nn.Linear(3136, 128), torch.nn.ReLU()]
    net, peer = nn.Sequential(ours), torch.nn.Sequential(*theirs, torch.nn.Linear(128, 10))
    torch.manual_seed(0)
    for layer in peer:
        getattr(layer, "reset_parameters", lambda: None)()
    for p, q in zip(net.parameters.values(), peer.parameters(), strict=True):
        p.value = q.detach().numpy()

    x, t = ft.input("x", ("n", 1, 28, 28)), ft.input("t", ("n",), "int64")
    loss = ft.mean(ft.cross_entropy(net(x, training=True), t))
    updates = getattr(ft.optim, name)(net.parameters, **options).updates(loss, clip_norm=clip_norm)
    step = ft.function([x, t], loss, updates=updates)
    optimizer = getattr(torch.optim, name)(peer.parameters(), **options)

    # Each class is a pattern under noise, so that there is something to learn.
    patterns = rng.standard_normal((10, 1, 28, 28), np.float32)
    losses = []
    for _ in range(10):
        labels = rng.integers(0, 10, 128)
        images = patterns[labels] + rng.standard_normal((128, 1, 28, 28), np.float32)
        expected = torch.nn.functional.cross_entropy(
            peer(torch.from_numpy(images)), torch.from_numpy(labels)
        )
        optimizer.zero_grad()
        expected.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(peer.parameters(), clip_norm)
        optimizer.step()
        losses.append((float(step(images, labels)), expected.item()))
    errors = [abs(a / b - 1) for a, b in losses]
    print(f"\n{name}: losses {losses[0][1]:.3f} to {losses[-1][1]:.3f}, ", end="")
    print(f"relative error {errors[0]:.1e} to {errors[-1]:.1e}")
    assert losses[-1][1] < 0.9 * losses[0][1]
    assert errors[0] < 1e-4
    assert max(errors) < 2e-2
    for i in (1, 5):
        np.testing.assert_allclose(ours[i].running_mean.value, peer[i].running_mean, 1e-2, 5e-3)
        np.testing.assert_allclose(ours[i].running_var.value, peer[i].running_var, 1e-2)


def test_weights_start_within_pytorchs_bounds():
    for ours, theirs in [
        (nn.Conv(64, 256, 3, groups=4), torch.nn.Conv2d(64, 256, 3, groups=4)),
        (nn.ConvTranspose(16, 256, 2, rank=3), torch.nn.ConvTranspose3d(16, 256, 2)),
        (nn.Linear(50, 300), torch.nn.Linear(50, 300)),
    ]:
        for p, q in zip(ours.parameters.values(), theirs.parameters(), strict=True):
            assert p.shape == q.shape
            assert np.abs(p.value).max() == pytest.approx(q.abs().max().item(), rel=0.08)
