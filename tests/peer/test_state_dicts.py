"""Layers take PyTorch's weights by name, and then give its results and gradients."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn as tn

import faltung as ft
from faltung import nn


def images():
    ours = nn.Sequential(
        nn.Conv(3, 8, 3),
        nn.BatchNorm(8),
        nn.Upsample(2),
        nn.Sequential(nn.GroupNorm(2, 8), ft.gelu),
        nn.AvgPool(3, stride=2, padding=1),
        nn.InstanceNorm(8, affine=True),
        nn.Upsample(1.5, mode="linear"),
        nn.AdaptiveAvgPool((4, 5)),
        nn.LayerNorm((4, 5)),
    )
    theirs = tn.Sequential(
        tn.Conv2d(3, 8, 3),
        tn.BatchNorm2d(8),
        tn.Upsample(scale_factor=2),
        tn.Sequential(tn.GroupNorm(2, 8), tn.GELU()),
        tn.AvgPool2d(3, 2, 1),
        tn.InstanceNorm2d(8, affine=True),
        tn.Upsample(scale_factor=1.5, mode="bilinear"),
        tn.AdaptiveAvgPool2d((4, 5)),
        tn.LayerNorm((4, 5)),
    )
    return ours, theirs, theirs, torch.randn(2, 3, 9, 8)


def embedding():
    theirs = tn.Embedding(7, 4)
    return nn.Embedding(7, 4), theirs, theirs, torch.randint(7, (3, 5))


def attention():
    theirs = tn.MultiheadAttention(12, 3, batch_first=True)
    return nn.MultiheadAttention(12, 3), theirs, lambda x: theirs(x, x, x)[0], torch.randn(2, 5, 12)


def lstm():
    theirs = tn.LSTM(5, 6, 2, bidirectional=True, batch_first=True)
    return (
        nn.LSTM(5, 6, 2, bidirectional=True),
        theirs,
        lambda x: theirs(x)[0],
        torch.randn(3, 20, 5),
    )


@pytest.mark.parametrize("make", [images, embedding, attention, lstm])
def test_both_ways_through_safetensors(make, tmp_path):
    torch.manual_seed(0)
    ours, theirs, forward, data = make()
    for parameter in theirs.eval().parameters():
        tn.init.normal_(parameter, std=0.5)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "theirs")
    ours.load_state_dict(ft.load_safetensors(tmp_path / "theirs"))

    expected = forward(data)
    cotangent = torch.randn_like(expected)
    x = ft.input("x", ("n", *data.shape[1:]), data.numpy().dtype)
    y = ours(x, training=False)
    loss = (y * cotangent.numpy()).sum()
    step = ft.function([x], y, updates=ft.optim.SGD(ours.parameters, 0.01).updates(loss))
    np.testing.assert_allclose(step(data), expected.detach(), atol=1e-4)
    expected.backward(cotangent)
    torch.optim.SGD(theirs.parameters(), 0.01).step()
    ft.save_safetensors(tmp_path / "ours", ours.state_dict())
    after = {key: value.clone() for key, value in theirs.state_dict().items()}
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "ours"))
    torch.testing.assert_close(dict(theirs.state_dict()), after, rtol=1e-4, atol=1e-4)


def test_an_lstm_takes_and_gives_its_states():
    ours, theirs, _, data = lstm()
    ours.load_state_dict(theirs.state_dict())
    hidden, cell = torch.randn(2, 4, 3, 6)
    output, last = theirs(data, (hidden, cell))
    results = ft.function([], ours.run(data, hidden, cell))()
    for actual, expected in zip(results, [output, *last], strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
