"""What is particular to the cuda device. These need an NVIDIA GPU."""

import os

import numpy as np
import pytest

import faltung as ft


@pytest.fixture(autouse=True)
def description():
    found = [device.description for device in ft.devices() if device.name == "cuda"]
    if not found:
        pytest.skip("there is no cuda device")
    return found[0]


@pytest.fixture
def needs_cudnn(description):
    if "without cuDNN" in description:
        pytest.skip(description)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_cudnn_is_never_missed_in_silence(description, normal):
    x = ft.input("x", (2, 8, 9, 9))
    y = ft.conv(x, normal(8, 8, 3, 3), algorithm="cudnn")
    forced = ft.function([x], y, device="cuda")
    if os.environ.get("FALTUNG_CUDNN") == "0":
        assert "without cuDNN: FALTUNG_CUDNN is 0" in description
    if "without cuDNN" in description:
        with pytest.raises(ft.DeviceError, match="algorithm cudnn is not available"):
            forced(normal(*x.shape))
    else:
        assert [step.algorithm for step in forced.steps(normal(*x.shape))] == ["cudnn"]


@pytest.mark.usefixtures("needs_cudnn")
@pytest.mark.parametrize(("math", "most"), [("default", 3e-6), ("fast", 1e-2)])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((2, 12, 11, 14), (10, 12, 3, 3), {"padding": 1}),
        ((4, 64, 14, 14), (64, 64, 3, 3), {"padding": 1}),
        ((2, 3, 32, 32), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 32, 8, 8), (64, 32, 1, 1), {"stride": 2}),
        ((2, 8, 10, 10), (8, 8, 3, 3), {"stride": 2, "padding": "same"}),
        ((1, 6, 13, 12), (9, 2, 3, 3), {"dilation": (2, 1), "groups": 3, "flip": True}),
        ((2, 16, 9, 10), (16, 1, 3, 3), {"padding": 1, "groups": 16}),
        ((3, 5, 211), (6, 5, 3), {"padding": "causal"}),
        ((1, 4, 5, 6, 7), (8, 4, 3, 3, 3), {"padding": 1}),
    ],
)
def test_cudnn_serves_all_three_passes(x_shape, w_shape, options, math, most, normal):
    inputs = x, w = ft.input("x", x_shape), ft.input("w", w_shape)
    y = ft.conv(x, w, normal(w_shape[0]), algorithm="cudnn", **options)
    outputs = [ft.relu(y), *ft.vjp([y], [x, w], [ft.constant(normal(*y.shape))])]
    arrays = normal(*x_shape), normal(*w_shape)
    f = ft.function(inputs, outputs, device="cuda", math=math)
    steps = [step for step in f.steps(*arrays) if step.op.startswith("conv")]
    assert [step.algorithm for step in steps] == ["cudnn"] * 3
    assert math == "fast" or not any("TF32" in step.detail for step in steps)
    report = f.verify(*arrays)
    assert report.ok, report
    first = f(*arrays)
    expected = ft.function(inputs, outputs, device="reference")(*arrays)
    assert max(map(error, first, expected)) <= most
    for _ in range(4):
        for again, result in zip(f(*arrays), first, strict=True):
            np.testing.assert_array_equal(again, result)


@pytest.mark.parametrize("math", ["strict", "default", "fast"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_fused_relu_keeps_nan_and_inf(has_residual, math, normal):
    x, bias = ft.input("x", (2, 32, 12, 12)), normal(32)
    bias[:3] = np.nan, np.inf, -np.inf
    inner = ft.relu(ft.conv(x, normal(32, 32, 1, 1)))
    y = ft.conv(inner, normal(32, 32, 3, 3), bias, padding=1)
    pooled = ft.avg_pool(ft.relu(y + inner if has_residual else y), 2)
    result = ft.function([x], pooled, device="cuda", math=math)(normal(*x.shape))
    assert np.isnan(result[:, 0]).all()
    assert (result[:, 1] == np.inf).all()
    assert (result[:, 2] == 0).all()
    assert np.isfinite(result[:, 3:]).all()


@pytest.mark.parametrize(
    ("math", "most"), [("strict", 1e-6), ("default", 1e-6), ("fast", 1e-2), ("bfloat16", 1e-2)]
)
def test_products_take_tf32_only_if_fast(math, most, normal):
    a, b = normal(256, 256), normal(256, 256)
    x = ft.input("x", a.shape)
    f = ft.function([x], x @ ft.constant(b), device="cuda", math=math)
    assert error(f(a), a.astype(np.float64) @ b) <= most
    assert f.verify(a).ok
    assert math == "fast" or not any("TF32" in step.detail for step in f.steps(a))


@pytest.mark.parametrize("math", ["default", "fast"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_batch_beyond_a_grids_second_axis(groups, math, normal):
    arrays = normal(70_000, 8, 4, 4), normal(8, 8 // groups, 3, 3)
    inputs = x, w = ft.input("x", arrays[0].shape), ft.input("w", arrays[1].shape)
    y = ft.conv(x, w, padding=1)
    outputs = [ft.max_pool(y, 2), y @ x, *ft.vjp([y], [x, w], [x])]
    results = ft.function(inputs, outputs, device="cuda", math=math)(*arrays)
    expected = ft.function(inputs, outputs, device="reference")(*arrays)
    assert max(map(error, results, expected)) <= (1e-2 if math == "fast" else 2e-5)


def test_replayed_steps_follow_the_reference(normal):
    x, start = ft.input("x", (4, 8, 10, 10)), normal(8, 8, 3, 3) / 8

    def training_step(device):
        w = ft.parameter(start)
        noise = ft.Random(1).normal(x.shape)
        loss = ft.mean(ft.square(ft.tanh(ft.conv(x, w, padding=1)) - x + noise / 4))
        updates = ft.optim.SGD([w], 0.1, momentum=0.9).updates(loss)
        return ft.function([x], loss, updates=updates, device=device)

    step, expected = training_step("cuda"), training_step("reference")
    for _ in range(20):
        batch = normal(*x.shape)
        assert step(batch) == pytest.approx(expected(batch), rel=1e-4)
