"""Tensors, parameters and calls on a device with memory of its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import faltung as ft
from faltung import nn


def test_tensors_go_there_and_back(rng):
    for dtype in ("float32", "float16", "int64", "bool"):
        for shape in [(), (0, 3), (5, 7)]:
            values = rng.integers(-9, 9, shape).astype(dtype)
            there = ft.Tensor(values).to("opencl")
            assert (there.device, there.copy().device, there.to("cpu").device) == (
                "opencl",
                "opencl",
                "cpu",
            )
            np.testing.assert_array_equal(there.copy().numpy(), values, strict=True)
            np.testing.assert_array_equal(
                there.astype("float64"), values.astype("float64"), strict=True
            )


def test_results_stay_on_the_device_if_asked_and_are_never_overwritten(normal):
    data = normal(4, 6)
    x = ft.input("x", (None, None))
    p, h = ft.prob_max_pool_channels(x, 2)
    f = ft.function([x], [p, h], device="opencl", keep_on_device=True)
    first = f(data)
    second = f(first[1])
    assert [result.device for result in first + second] == ["opencl"] * 4
    on_cpu = ft.function([x], [p, h])
    for actual, expected in zip(first + second, on_cpu(data) + on_cpu(first[1]), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5)
    assert f.verify(first[1], grad=True).ok
    np.testing.assert_array_equal(ft.function([], ft.constant(first[0]))(), first[0].numpy())


def test_a_bad_index_fails_the_call_and_changes_nothing(normal):
    z, t = ft.input("z", (3, 4)), ft.input("t", (3,), "int64")
    calls = ft.parameter(0.0)
    f = ft.function([z, t], ft.cross_entropy(z, t), updates={calls: calls + 1}, device="opencl")
    logits = normal(3, 4)
    for bad in (4, -1):
        with pytest.raises(
            ft.Error, match=f"gather: cross_entropy got the class id {bad}, but there are 4"
        ):
            f(logits, [0, bad, 1])
    assert calls.value == 0
    assert np.isfinite(f(logits, [0, 3, 1])).all()
    assert calls.value == 1


def test_explain_names_the_step_on_the_host(rng):
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        detect (float[1,40,4] boxes, float[1,2,40] logits) => (int64[n,3] kept)
        <int64[1] most = {5}, float[1] overlap = {0.3}> {
            scores = Sigmoid (logits)
            kept = NonMaxSuppression (boxes, scores, most, overlap)
        }""")
    loaded = ft.load_bytes(model.SerializeToString())
    arguments = rng.random((1, 40, 4), "float32"), rng.standard_normal((1, 2, 40), "float32")
    f = loaded.compile(device="opencl")
    np.testing.assert_array_equal(
        f(*arguments)[0], loaded.compile(device="reference")(*arguments)[0]
    )
    assert {step.op for step in f.steps(*arguments) if step.device != "opencl"} == {
        "non_max_suppression"
    }
    (line,) = [line for line in f.explain(*arguments).splitlines() if " cpu " in line]
    assert "copied to the host and back" in line


@pytest.mark.parametrize("algorithm", ["fft", "winograd_fp16", "cudnn"])
def test_another_devices_algorithm_is_an_error(algorithm, normal):
    x = ft.input("x", (1, 4, 9, 9))
    f = ft.function([x], ft.conv(x, normal(4, 4, 3, 3), algorithm=algorithm), device="opencl")
    with pytest.raises(ft.Error, match=f"opencl: algorithm {algorithm} serves only"):
        f(normal(1, 4, 9, 9))


def trainer(device):
    """It has no kink, at which a rounding error would change a gradient."""
    rng = ft.Random(1)
    network = nn.Sequential(
        nn.Conv(1, 16, 3, padding="same", bias=False, rng=rng),
        nn.BatchNorm(16),
        ft.silu,
        lambda x: ft.avg_pool(x, 2),
        nn.Conv(16, 24, 3, rng=rng),
        ft.silu,
        nn.Flatten(),
        nn.Dropout(0.25, rng=rng),
        nn.Linear(24 * 4 * 4, 10, rng=rng),
    )
    x, t = ft.input("x", ("n", 1, 12, 12)), ft.input("t", ("n",), "int64")
    loss = ft.mean(ft.cross_entropy(network(x, training=True), t))
    updates = ft.optim.SGD(network.parameters, 0.05, momentum=0.9).updates(loss)
    return ft.function([x, t], loss, updates=updates, device=device)


def test_training_follows_the_cpu_and_moves_between_devices(normal, rng, tmp_path):
    batch = normal(32, 1, 12, 12), rng.integers(0, 10, 32)
    on_cpu, on_gpu, resumed = trainer("cpu"), trainer("opencl"), trainer("cpu")
    expected = [on_cpu(*batch) for _ in range(12)]
    losses = [on_gpu(*batch) for _ in range(9)]
    ft.save_checkpoint(tmp_path / "state", on_gpu)
    ft.load_checkpoint(tmp_path / "state", resumed)
    losses += [resumed(*batch) for _ in range(3)]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    assert losses[-1] < 0.8 * losses[0]


def test_threads_share_a_device(normal):
    x = ft.input("x", (None, 30))
    w = normal(30, 20)
    functions = [ft.function([x], ft.matmul(x, w) * scale, device="opencl") for scale in (2, 3)]
    batches = [normal(1 + i % 7, 30) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: functions[i % 2](batches[i]), range(200))
    for i, result in enumerate(results):
        np.testing.assert_allclose(result, batches[i] @ w * (2 + i % 2), atol=1e-4)


def test_memory_levels_off_when_sizes_keep_changing(process):
    code = """
        import resource
        x = ft.input("x", (None,))
        f = ft.function([x], -x, device="opencl")
        data = normal(300_000)
        for size in range(1000):
            f(data[size:])
            if size in (199, 999):
                print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    early, late = map(int, process.prints(code).split())
    assert late - early < 20_000
