"""What a training script needs around its layers: groups, schedules, state and warnings."""

import warnings

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import faltung as ft
from faltung import nn


def network():
    inner = nn.Sequential({"norm": nn.BatchNorm(4), "act": ft.relu})
    return nn.Sequential(
        nn.Conv(3, 4, 3, stride=2), inner, nn.Flatten(), nn.Linear(4, 2, name="fc")
    )


def test_indexing_and_printing():
    net = network()
    assert len(net) == 4 and net[-1].weight.shape == (2, 4) and net[1][1] is ft.relu
    assert list(net[:1].parameters.values()) == [net[0].weight, net[0].bias]
    assert str(net).splitlines() == [
        "Sequential",
        "  0: Conv(3, 4, 3, stride=2)",
        "  1: Sequential",
        "    norm: BatchNorm(4)",
        "    act: relu",
        "  2: Flatten()",
        '  3: Linear(4, 2) "fc"',
        "130 trainable values",
    ]
    with pytest.raises(IndexError):
        net[4]


def test_state_goes_through_safetensors(rng, tmp_path):
    net = network()
    state = {key: rng.standard_normal(x.shape, np.float32) for key, x in net.state_dict().items()}
    assert {"0.weight", "1.norm.running_var", "fc.bias"} < state.keys()
    safetensors.numpy.save_file(state | {"1.norm.num_batches_tracked": np.array(3)}, tmp_path / "a")
    net.load_state_dict(ft.load_safetensors(tmp_path / "a"))
    ft.save_safetensors(tmp_path / "b", net.state_dict())
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "b"), state)

    zeros = {key: 0 * x for key, x in state.items()}
    for change, cause in (
        ({"fc.bias": np.zeros(3)}, r'"fc.bias" is float64\[3\]'),
        ({"x": np.ones(1)}, "has x"),
    ):
        with pytest.raises(ft.Error, match=cause):
            net.load_state_dict(zeros | change)
    assert_array_equal(net[0].weight.value, state["0.weight"])
    del zeros["fc.bias"]
    assert net.load_state_dict(zeros, strict=False) == ["fc.bias"]


@pytest.mark.parametrize("kind", [ft.optim.SGD, ft.optim.Adam, ft.optim.AdamW])
def test_groups_follow_optimisers_of_their_own(kind, rng):
    start, results = rng.standard_normal((2, 5)), []
    for grouped in True, False:
        a, b = (ft.parameter(each, name) for each, name in zip(start, "ab", strict=True))
        loss = ft.sin(a * b).sum()
        groups = [{"params": [a]}, {"params": {"b": b}, "lr": 0.3, "weight_decay": 0}]
        optimizers = (
            [kind(groups, 0.1, weight_decay=0.5)]
            if grouped
            else [kind([a], 0.1, weight_decay=0.5), kind([b], 0.3, weight_decay=0)]
        )
        step = ft.function(
            [], loss, updates=[pair for each in optimizers for pair in each.updates(loss).items()]
        )
        for _ in range(3):
            step()
            for each in optimizers:
                each.lr *= 0.5
        results.append([a.value, b.value])
    assert_allclose(*results, rtol=1e-12)
    with pytest.raises(TypeError, match="a group is a dict"):
        kind([{"params": [a], "learning_rate": 1}], 0.1)


def test_schedules():
    def rates(schedule):
        return [schedule(step) for step in range(7)]

    assert_allclose(rates(ft.optim.cosine_schedule(4, 5, warmup=2)), [2, 4, 4, 3, 1, 0, 0])
    assert_allclose(rates(ft.optim.linear_schedule(5, 4, final_lr=1)), [5, 4, 3, 2, 1, 1, 1])
    assert_allclose(rates(ft.optim.step_schedule(8, 3, 0.5)), [8, 8, 8, 4, 4, 4, 2])


def test_an_optimiser_warns_of_inference_mode_that_nobody_asked_for():
    net, x = network(), ft.input("x", (2, 3, 3, 3))
    optimizer, by_default = ft.optim.Adam(net.parameters), net(x)
    with pytest.warns(UserWarning, match="training=True"):
        optimizer.updates(by_default.sum())
    with warnings.catch_warnings(action="error"):
        for training in True, False:
            optimizer.updates(net(x, training).sum())


def test_reductions_are_methods(rng):
    x, data = ft.input("x", (3, 4), "float64"), rng.standard_normal((3, 4))
    for name in "sum", "prod", "mean", "var", "min", "max", "argmin", "argmax", "all", "any":
        whole, rows = ft.function([x], [getattr(x, name)(), getattr(x, name)(1, keepdims=True)])(
            data
        )
        assert_allclose(whole, getattr(data, name)())
        assert_allclose(rows, getattr(data, name)(1, keepdims=True))
