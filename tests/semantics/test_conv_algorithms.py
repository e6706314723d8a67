"""Each fast algorithm, on seeded random layers of the kind that it serves."""

import itertools

import numpy as np
import pytest
from harness import case, reference, relative_error

import faltung as ft

# For each algorithm: its error, and a draw of a kernel and a stride.
ALGORITHMS = {
    "winograd": (2e-5, lambda rng: ((3, 3), 1)),
    "winograd_fp16": (1e-2, lambda rng: ((3, 3), 1)),
    "fft": (2e-5, lambda rng: (rng.integers(2, 11, 2), 1)),
    "direct": (3e-6, lambda rng: ((1, 1), 1)),
    "gemm": (3e-6, lambda rng: (rng.integers(2, 6, 2), rng.integers(1, 5, 2).tolist())),
}
ON_AND_OFF = [False, True]
CPU_ONLY = ["winograd_fp16", "fft"]
cpu_only = pytest.mark.skipif("config.getoption('--device') != 'cpu'", reason="only the CPU has it")
EACH = [pytest.param(name, marks=[cpu_only] * (name in CPU_ONLY)) for name in ALGORITHMS]


@pytest.fixture
def check_layer(device, rng, normal):
    def check(algorithm, x, filters, groups, flip, relu, cached):
        error, draw = ALGORITHMS[algorithm]
        kernel, stride = draw(rng)
        padding = rng.integers(0, 5, (2, 2)).tolist()
        options = {"stride": stride, "padding": padding, "groups": groups, "flip": flip}

        def layer(x, w, bias):
            y = ft.conv(x, w, bias, **options, algorithm=algorithm)
            return ft.relu(y) if relu else y

        shapes = x, (filters, x[1] // groups, *kernel), (filters,)
        given = 1 if cached else 3
        inputs = [ft.input(f"x{i}", shape) for i, shape in enumerate(shapes[:given])]
        parameters = [ft.parameter(normal(*shape)) for shape in shapes[given:]]
        f = ft.function(inputs, layer(*inputs, *parameters), device=device)
        image = normal(*x)
        with case(shapes=shapes, **options, relu=relu, cached=cached):
            # The second weights must not meet what was derived from the first.
            for _ in range(2):
                arrays = [image, normal(*shapes[1]), normal(filters)]
                for parameter, value in zip(parameters, arrays[given:], strict=True):
                    parameter.value = value
                assert relative_error(f(*arrays[:given]), reference(layer, *arrays)) <= error
            report = f.verify(*arrays[:given])
            assert report.ok, report
            steps = [step for step in f.steps(*arrays[:given]) if step.op == "conv"]
            assert [step.algorithm for step in steps] == [algorithm]

    return check


@pytest.mark.parametrize("algorithm", EACH)
def test_narrow_layers_on_large_images(algorithm, check_layer, rng, some):
    grid = itertools.product(range(4), [1, 2, 3], ON_AND_OFF, ON_AND_OFF, ON_AND_OFF)
    for _, groups, flip, relu, cached in some(grid, 24):
        channels, filters = groups * rng.integers(1, 9, 2)
        x = (rng.integers(1, 3), channels, *rng.integers(20, 101, 2))
        check_layer(algorithm, x, filters, groups, flip, relu, cached)


@pytest.mark.parametrize("algorithm", EACH)
@pytest.mark.parametrize(
    ("channels", "filters"), [(16, 16), (17, 67), (131, 37), (64, 256), (512, 48), (23, 512)]
)
def test_wide_layers(channels, filters, algorithm, check_layer, rng, some):
    for flip, relu, cached in some(itertools.product(ON_AND_OFF, repeat=3), 2):
        x = (1, channels, *rng.integers(10, 15, 2))
        check_layer(algorithm, x, filters, 1, flip, relu, cached)


@pytest.mark.parametrize(("kernel", "stride"), [((2, 2), 1), ((3, 3), 2)])
def test_an_algorithm_that_cannot_serve_is_an_error(kernel, stride, device, normal):
    x = ft.input("x", (1, 4, 9, 9))
    y = ft.conv(x, normal(4, 4, *kernel), stride=stride, algorithm="winograd")
    with pytest.raises(ft.Error, match="winograd serves 3x3 kernels with stride 1"):
        ft.function([x], y, device=device)(normal(1, 4, 9, 9))


@cpu_only
@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_float16_weights_take_half_the_memory_at_any_scale(scale, device, normal):
    image, weights = normal(1, 32, 20, 20), normal(48, 32, 3, 3) * scale
    x = ft.input("x", image.shape)
    y = ft.conv(x, ft.parameter(weights), algorithm="winograd_fp16")
    f = ft.function([x], y, device=device)
    assert 1e-5 < relative_error(f(image), reference(ft.conv, image, weights)) <= 1e-2
    height, width = map(int, f.steps(image)[0].detail[2:5].split("x"))
    assert f.memory(image).weights <= 1.01 * 48 * 32 * (height + 2) * (width + 2) * 2


@cpu_only
def test_float16_weights_keep_channels_apart(device, normal):
    image, weights = normal(1, 8, 12, 12), normal(20, 8, 3, 3)
    weights[3] *= 1e-11
    expected = reference(ft.conv, image, weights)
    weights[5, 0, 1, 1] = float("inf")
    x = ft.input("x", image.shape)
    y = ft.function([x], ft.conv(x, weights, algorithm="winograd_fp16"), device=device)(image)
    assert not np.isfinite(y[:, 5]).any()
    assert all(relative_error(y[:, m], expected[:, m]) <= 1e-2 for m in range(20) if m != 5)
