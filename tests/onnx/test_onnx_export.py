"""Graphs built here, saved, and run by ONNX Runtime and by our importer at two sizes."""

import os
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_same, run_onnxruntime
from random_exports import RandomExport

import faltung as ft

SHAPES = (2, 4, 7, 6), (3, 4, 10, 9)
UNARY = """abs arccos arcsin arcsinh arctan arctanh ceil cos cosh erf exp expm1 floor gelu isfinite
isinf isnan log log1p logical_not negative relu round sigmoid sign silu sin sinh softplus sqrt
square stop_gradient tan tanh"""
BINARY = """add subtract multiply divide floor_divide trunc_divide remainder fmod minimum maximum
equal not_equal less less_equal greater logical_and logical_or logical_xor"""
REDUCTIONS = "sum prod min max mean var logsumexp all any argmax argmin cumsum"


def whole(x, dtype="int32"):
    return (x * 5).astype("int32").astype(dtype)


def each(names):
    return [getattr(ft, name) for name in names.split()]


# Each takes x and a maker of random parameters, and gives several outputs.
CASES = {
    "unary": lambda x, p: [f(ft.tanh(x) * 0.99) for f in each(UNARY)] + [ft.arccosh(x * x + 2)],
    "near 0": lambda x, p: [f(x * s) / s for f in (ft.expm1, ft.log1p) for s in (1e-9, 1e-4)],
    "stable": lambda x, p: [ft.log(ft.softmax(x * 64)), ft.log(ft.sigmoid(x * 64))],
    "binary": lambda x, p: [f(x, p(4, 1, 1)) for f in each(BINARY)] + [abs(x) ** p(), 2 - x],
    "integers": lambda x, p: (
        [f(whole(x), np.int32([3, -2, 5, -1])[:, None, None]) for f in each(BINARY)]
        + [ft.relu(whole(x, "int64")), ft.floor(whole(x)), whole(x, "uint8") * 77]
    ),
    "where": lambda x, p: [ft.where(x > 0, x, p(1)), ft.where(x > 0, x > 1, x < -1), x, p(2)],
    "reductions": lambda x, p: [f(x, axis=2) for f in each(REDUCTIONS)] + [ft.max(x > 0, axis=1)],
    "conv": lambda x, p: [
        ft.conv(x, p(6, 2, 3, 2), p(6), groups=2, flip=True, dilation=(1, 2), padding="full"),
        ft.conv(x, p(3, 4, 3, 2), p(3), stride=2, padding="same"),
        ft.conv(x[:, :, 0], p(3, 4, 2), padding="causal"),
        ft.conv_separable(x, p(8, 1, 3, 3), p(5, 8, 1, 1), p(5)),
    ],
    "transposed conv": lambda x, p: [
        ft.conv_transpose(x, p(4, 3, 3, 2), p(6), groups=2, stride=2, padding=1, flip=True),
        ft.conv_transpose(x, p(4, 3, 3, 2), p(3), stride=(2, 3), output_padding=(1, 2)),
        ft.conv_transpose(x, p(4, 3, 2, 2), p(3), output_padding=2, dilation=3),
        ft.conv_transpose(x, p(4, 3, 3, 3), stride=2, padding="same"),
        ft.grad(ft.sum(ft.sin(ft.conv(x, p(2, 4, 3, 3), stride=2, padding=1))), x),
    ],
    "pools": lambda x, p: [
        f(x, (3, 2), **options)
        for f in (ft.max_pool, ft.avg_pool, ft.sum_pool)
        for options in ({}, {"padding": 1, "ceil_mode": True}, {"stride": 1, "dilation": 2})
    ],
    "expanded": lambda x, p: [
        ft.max_pool(whole(x), 2),
        ft.prob_max_pool(x[:, :, :6, :6], 2)[0],
    ],
    "norms": lambda x, p: [
        ft.batch_norm(x, p(4), p(4), p(4), abs(p(4)), epsilon=0.25),
        ft.batch_norm(x),
        ft.group_norm(x, 2, p(4), p(4)),
        ft.layer_norm(x),
        ft.log_softmax(x, axis=1),
        ft.cross_entropy(x, ft.argmin(x, axis=1)),
    ],
    "products": lambda x, p: [
        x @ x.transpose((0, 1, 3, 2)),
        x.transpose((0, 2, 3, 1)) @ p(4, 3) + p(3),
        x[:, :, 0, 0].T @ x[:, :, 1, 1] + p(4),
    ],
    "selection": lambda x, p: [
        *ft.top_k(x, 3, axis=2),
        ft.top_k(whole(x, "int8"), 2, largest=False)[1],
        *(
            ft.put_along_axis(x, ft.argmax(x, 1, keepdims=True), p(), 3, mode=mode)
            for mode in ("replace", "add", "multiply", "minimum", "maximum")
        ),
        ft.grad(ft.sum(ft.sin(ft.max_pool(x, 3, stride=2))), x),
        ft.einsum("nchw,kc->nkw", x, p(3, 4)),
    ],
    "resampling": lambda x, p: [
        ft.resize(x, (3, 4), mode="cubic", antialias=True),
        ft.grid_sample(x, x[..., :2], padding_mode="reflection"),
    ],
    "moves": lambda x, p: [
        x[::-1, 1:, -2::-3, 1::2],
        x[:, :, 8::-1][:, :, 20:],
        x.reshape((x.shape[0], -1)),
        ft.concat([x, x[..., :2]], axis=3),
        ft.tile(x, (2, 1)),
        *(ft.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0)), mode=m) for m in ("constant", "reflect")),
    ],
    "resize": lambda x, p: [ft.resize(x, scale=1.5, mode=m) for m in ("nearest", "linear")],
    "sizes": lambda x, p: [
        x * ((x.shape[2] - 9) // 4 + x.shape[0] * x.shape[3]),
        ft.arange(x.shape[2] // x.shape[0]),
        ft.ones((x.shape[0], 2)),
    ],
}


@pytest.fixture
def parameter(rng):
    return lambda *shape: ft.parameter(rng.standard_normal(shape, np.float32), "p")


def save_and_compare(path, x, outputs, rng):
    ft.save(path, [x], outputs, metadata={"k": "v"})
    onnx.checker.check_model(path, full_check=True)
    proto, loaded = onnx.load(path), ft.load(path)
    assert loaded.metadata == {"k": "v"}
    for shape in SHAPES:
        value = rng.standard_normal(shape, np.float32)
        expected = ft.function([x], outputs, device="reference")(value)
        for results in run_onnxruntime(proto, x=value), loaded.compile()(value):
            for actual, wanted in zip(results, expected, strict=True):
                assert_same(actual, wanted)
    return proto


@pytest.mark.parametrize("case", CASES)
def test_others_compute_the_same(case, parameter, rng, tmp_path):
    x = ft.input("x", ("n", 4, "h", "w"))
    save_and_compare(tmp_path / "m.onnx", x, CASES[case](x, parameter), rng)


def test_others_compute_the_same_for_random_graphs(tmp_path):
    path, count, refused = tmp_path / "m.onnx", int(os.environ.get("FALTUNG_GRAPHS", 1500)), 0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for seed in range(count):
        graph = RandomExport(seed)
        story = f"seed {seed}: {' '.join(graph.log)}"
        try:
            ft.save(path, graph.inputs, graph.outputs)
        except ft.Error as error:
            assert re.search("writing loop.* is not known|groups, but ONNX", str(error)), story
            refused += 1
            continue
        onnx.checker.check_model(path, full_check=True)
        expected = ft.function(graph.inputs, graph.outputs, device="reference")(graph.arguments)
        tolerance = {"float32": 1e-3, "float16": 3e-2, "bfloat16": 0.2}[graph.precision]
        for results in (
            run_onnxruntime(onnx.load(path), **graph.arguments),
            onnxruntime.InferenceSession(path, options).run(None, graph.arguments),
            ft.load(path).compile(threads=1)(graph.arguments),
        ):
            for actual, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(
                    actual, wanted, tolerance, tolerance, err_msg=story, strict=True
                )
    assert refused < count / 50


@pytest.mark.parametrize("name", [*UNARY.split(), "arccosh"])
def test_float64_keeps_its_precision(name, rng, tmp_path):
    x = ft.input("x", ("n",), "float64")
    ft.save(tmp_path / "m.onnx", [x], getattr(ft, name)(x))
    sizes = 10.0 ** rng.uniform(-12, 2, 500)
    values = np.concat(
        [sizes, -sizes, 1 + sizes, 1 - sizes, [0, 1, -1, -710, 1e308, np.inf, -np.inf]]
    )
    if name in ("sin", "cos", "tan", "gelu", "silu"):
        values = values[abs(values) < 3]
    expected = ft.function([x], getattr(ft, name)(x), device="reference")(values)
    proto = onnx.load(tmp_path / "m.onnx")
    for (actual,) in (
        run_onnxruntime(proto, x=values),
        ft.load(tmp_path / "m.onnx").compile()(values),
    ):
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-15, strict=True)


def test_layers_stay_recognisable(parameter, rng, tmp_path):
    x, p = ft.input("x", ("n", 4, "h", "w")), parameter
    variance = ft.parameter(np.float32([1, 2, 3]), "variance")
    y = ft.batch_norm(ft.conv(x, p(3, 4, 3, 3), p(3), padding=1), p(3), p(3), p(3), variance)
    y = ft.conv_transpose(ft.max_pool(ft.relu(y), 2), p(3, 5, 2, 2), p(5), stride=2)
    y = ft.softmax(ft.mean(ft.avg_pool(y, 2), axis=(2, 3)) @ p(7, 5).T + p(7))
    proto = save_and_compare(tmp_path / "m.onnx", x, [y], rng)
    assert " ".join(node.op_type for node in proto.graph.node if node.input) == (
        "Conv BatchNormalization Relu MaxPool ConvTranspose AveragePool ReduceMean Gemm Softmax "
        "Identity"
    )
    loaded = ft.load(tmp_path / "m.onnx")
    assert (len(loaded.parameters), loaded.head().classes) == (8, 7)
    assert "variance" in loaded.statistics
    assert loaded.outputs[0].shape == (ft.Size("n"), 7)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (ft.erfinv, 'erfinv cannot be written.*in node "here"'),
        (lambda x: x + ft.Random(0, "noise").normal(x.shape), 'updates the parameter "noise"'),
        (lambda x: x + ft.input("other", (2,)), '"other", which is not among the inputs'),
        (lambda x: x * ft.Size("k"), "no input has the size k"),
    ],
)
def test_what_has_no_form_is_refused(build, cause, tmp_path):
    x = ft.input("x", (2,))
    with ft.name_scope("here"):
        y = build(x)
    with pytest.raises(ft.Error, match=rf"m\.onnx: .*{cause}"):
        ft.save(tmp_path / "m.onnx", [x], [y])
    assert not list(tmp_path.iterdir())
