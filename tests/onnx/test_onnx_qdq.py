"""Files in QDQ form run on integers, and give what their float arithmetic says."""

import numpy as np
import onnx
import pytest
from onnx_models import model, node, run_onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from quantized_models import layers_in_float, mobile_network, pictures, relative_error

import faltung as ft

F32 = np.float32
STEPS = F32(0.03), np.uint8(120)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": x} for x in self.samples), None)


@pytest.fixture
def by_onnxruntime(rng, tmp_path):
    def quantize(**options):
        onnx.save(mobile_network(rng), tmp_path / "float.onnx")
        files = tmp_path / "float.onnx", tmp_path / "int8.onnx"
        if options.pop("dynamic", False):
            quantization.quantize_dynamic(*files, **options)
        else:
            quantization.quantize_static(*files, Reader(pictures(rng, 8)), **options)
        return onnx.load(files[1])

    return quantize


U8, S8 = QuantType.QUInt8, QuantType.QInt8
RECIPES = {
    "u8s8": {"activation_type": U8, "per_channel": True},
    "s8s8": {"activation_type": S8},
    "u8u8": {"activation_type": U8, "weight_type": U8, "per_channel": True},
    "symmetric": {"activation_type": S8, "extra_options": {"ActivationSymmetric": True}},
    "float weights": {"activation_type": U8, "extra_options": {"AddQDQPairToWeight": True}},
    "own pairs": {"activation_type": U8, "extra_options": {"DedicatedQDQPair": True}},
    "contrib": {"activation_type": U8, "extra_options": {"UseQDQContribOps": True}},
    "operators": {"activation_type": U8, "quant_format": QuantFormat.QOperator},
    "signed operators": {"quant_format": QuantFormat.QOperator, "per_channel": True},
    "dynamic": {"dynamic": True, "weight_type": U8},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_files_from_onnxruntimes_quantiser(recipe, by_onnxruntime, load, rng, tmp_path):
    proto = by_onnxruntime(**RECIPES[recipe])
    loaded, xs = load(proto), pictures(rng, 6)
    f = loaded.compile()
    assert layers_in_float(f, xs[0]) == {}
    assert f.verify(xs[0]).ok
    results = [f(x)[0] for x in xs]
    # A tie that rounds the other way moves a result by a step or so.
    reference = loaded.compile(device="reference")
    assert relative_error(results, [reference(x)[0] for x in xs]) < 0.03
    assert relative_error(results, [run_onnxruntime(proto, x=x)[0] for x in xs]) < 0.03
    np.testing.assert_array_equal(loaded.compile(threads=1)(xs[0])[0], results[0])

    loaded.save(tmp_path / "again.onnx")
    again = onnx.load(tmp_path / "again.onnx")
    np.testing.assert_array_equal(*(run_onnxruntime(each, x=xs[0])[0] for each in (again, proto)))


@pytest.mark.parametrize("recipe", ["u8s8", "s8s8", "operators", "signed operators"])
def test_large_activations_stay_in_8_bits(recipe, by_onnxruntime, load, rng):
    steps = load(by_onnxruntime(**RECIPES[recipe])).compile().steps(pictures(rng, 1)[0])
    assert [(s.op, s.name) for s in steps if s.dtype != "uint8" and np.prod(s.shape) > 24] == []


def test_strict_math_computes_in_float_and_says_so(by_onnxruntime, load, rng):
    loaded, (x,) = load(by_onnxruntime(**RECIPES["u8s8"])), pictures(rng, 1)
    strict = loaded.compile(math="strict")
    reasons = layers_in_float(strict, x)
    assert len(reasons) == 7 and all(
        "in float: math is strict" in each for each in reasons.values()
    )
    assert relative_error(strict(x), loaded.compile()(x)) < 0.02
    assert "uint8 by int8 with int32 sums" in loaded.compile().explain(x)


def qdq_layer(op, x, w, *, x_steps=STEPS, w_axis=0, w_zero=0, **attributes):
    """A layer between pairs, whose weights have a scale for each position of an axis."""
    count = w.shape[w_axis]
    stored = {"xs": x_steps[0], "xz": x_steps[1], "w": w, "wz": np.full(count, w_zero, w.dtype)}
    stored |= {"ws": F32(np.arange(2, 2 + count) / 2000), "ys": F32(0.07), "yz": np.int8(-5)}
    nodes = [
        node("QuantizeLinear", "x xs xz", "xq"),
        node("DequantizeLinear", "xq xs xz", "xd"),
        node("DequantizeLinear", "w ws wz", "wd", axis=w_axis),
        node(op, "xd wd", "c", name="layer", **attributes),
        node("QuantizeLinear", "c ys yz", "y"),
    ]
    return model(nodes, {"x": x}, stored, opset=21)


def assert_within_ties(actual, expected):
    assert actual.dtype == expected.dtype and len(np.unique(expected)) > 10
    apart = np.abs(actual.astype(int) - expected)
    assert apart.max() <= 1 and np.mean(apart) < 0.005


@pytest.mark.parametrize("w_zero", [0, 9])
@pytest.mark.parametrize(
    ("op", "x", "w", "options"),
    [
        ("Conv", (2, 5, 40), (7, 5, 4), {"pads": [2, 1], "strides": [3]}),
        ("Conv", (1, 6, 5, 7, 6), (8, 3, 3, 2, 3), {"pads": [1] * 6, "group": 2}),
        ("Conv", (1, 9, 5, 6, 7), (9, 1, 3, 3, 3), {"pads": [1] * 6, "group": 9}),
        ("Conv", (1, 4, 9, 9), (8, 1, 3, 3), {"group": 4, "dilations": [2, 3]}),
        ("Conv", (3, 32, 17, 19), (40, 32, 3, 3), {"auto_pad": "SAME_UPPER"}),
        ("Conv", (2, 31, 9, 14, 13), (33, 31, 3, 3, 3), {"pads": [1] * 6}),
        ("ConvTranspose", (1, 6, 21), (6, 5, 4), {"strides": [2], "w_axis": 1}),
        ("ConvTranspose", (2, 6, 5, 4), (6, 2, 3, 3), {"strides": [2, 3], "group": 2, "w_axis": 1}),
        ("ConvTranspose", (1, 4, 3, 4, 5), (4, 3, 2, 2, 2), {"strides": [2] * 3, "w_axis": 1}),
        ("MatMul", (3, 11, 37), (37, 21), {"w_axis": 1}),
        ("MatMul", (3, 11, 37), (3, 37, 21), {"w_axis": 2}),
        ("MatMul", (2, 3, 11, 37), (3, 37, 21), {"w_axis": 2}),
        ("Gemm", (37, 11), (21, 37), {"transA": 1, "transB": 1, "alpha": 0.5}),
    ],
)
def test_each_kind_of_layer(op, x, w, options, w_zero, load, random, rng):
    x, w = random(*x), rng.integers(-128, 128, w, np.int8)
    proto = qdq_layer(op, x, w, w_zero=w_zero, **options)
    f = load(proto).compile()
    assert layers_in_float(f, x) == {}
    assert_within_ties(f(x)[0], run_onnxruntime(proto, x=x)[0])


def test_a_depthwise_layer_takes_a_scale_for_each_input_channel(load, random, rng):
    x, w = random(1, 19, 8, 8), rng.integers(-128, 128, (19, 1, 3, 3), np.int8)
    steps = rng.uniform(0.02, 0.05, 19).astype(F32), rng.integers(-40, 40, 19, np.int8)
    proto = qdq_layer("Conv", x, w, x_steps=steps, group=19, pads=[1] * 4)
    f = load(proto).compile()
    assert layers_in_float(f, x) == {}
    assert_within_ties(f(x)[0], run_onnxruntime(proto, x=x)[0])


@pytest.mark.parametrize(
    ("terms", "options", "reason"),
    [
        (4, {"w_axis": 1}, "the weights' scale varies within a sum"),
        (4, {"x_steps": (F32([1, 2, 3, 4]) / 40, np.int8([0] * 4))}, "the input's scale varies"),
        (4, {"x_steps": (F32(1e-4), np.int16(0))}, "the type of the input is int16"),
        (66_000, {}, "a sum of 66000 terms could overflow int32"),
    ],
)
def test_explain_says_why_a_layer_stays_in_float(terms, options, reason, load, random, rng):
    x, w = random(1, terms, 3, 3), rng.integers(-9, 9, (5, terms, 1, 1), np.int8)
    proto = qdq_layer("Conv", x, w, **options)
    f = load(proto).compile()
    assert f"in float: {reason}" in f.explain(x)
    assert np.abs(f(x)[0].astype(int) - run_onnxruntime(proto, x=x)[0]).max() <= 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_formula_with_quantised_numbers_is_one_table(dtype, load, random):
    x = random(2, 3, 20)
    stored = {"s": F32(0.03), "z": dtype(100), "number": dtype(115), "half": F32(0.5)}
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("DequantizeLinear", "q s z", "d"),
        node("DequantizeLinear", "number s z", "n"),
        node("Mul", "d n", "m"),
        node("QuantizeLinear", "m s z", "mq"),
        node("DequantizeLinear", "mq s z", "md"),
        node("Add", "md half", "a"),
        node("Mul", "a d", "p"),
        node("QuantizeLinear", "p s z", "pq"),
        node("DequantizeLinear", "pq s z"),
    ]
    proto = model(nodes, {"x": x}, stored)
    f = load(proto).compile()
    assert [step.op for step in f.steps(x)] == ["quantize", "lookup", "dequantize"]
    assert f.verify(x).ok and relative_error(f(x), run_onnxruntime(proto, x=x)) < 0.01


def test_ties_round_to_even_before_the_zero_point_is_added(load):
    x = F32(np.arange(-8, 8)).reshape(1, 1, 16)
    stored = {"one": F32(1), "two": F32(2), "zero": np.int8(0), "odd": np.int8(3)}
    nodes = [
        node("QuantizeLinear", "x one zero", "q"),
        node("DequantizeLinear", "q one zero", "d"),
        node("DequantizeLinear", "w one zero", "wd"),
        node("Conv", "d wd", "c"),
        node("QuantizeLinear", "c two odd", "y"),
    ]
    f = load(model(nodes, {"x": x}, stored | {"w": np.int8([[[1]]])})).compile()
    np.testing.assert_array_equal(f(x)[0], np.round(x / 2) + 3)
    assert f.verify(x).ok


def test_new_sizes_reuse_the_plan_and_stay_right(load, random, rng):
    w = rng.integers(-128, 128, (8, 4, 3, 3), np.int8)
    proto = qdq_layer("Conv", ("n", 4, "h", "w"), w, pads=[1] * 4)
    f = load(proto).compile()
    for shape in (1, 4, 20, 9), (2, 4, 7, 31), (3, 4, 12, 12):
        x = random(*shape)
        assert_within_ties(f(x)[0], run_onnxruntime(proto, x=x)[0])
    assert f(random(0, 4, 5, 5))[0].shape == (0, 8, 5, 5)


@pytest.mark.parametrize("recipe", ["u8s8", "s8s8", "float weights"])
def test_a_quantised_model_fine_tunes_and_saves_as_one(recipe, by_onnxruntime, load, rng, tmp_path):
    proto = by_onnxruntime(**RECIPES[recipe])
    loaded, xs = load(proto), pictures(rng, 16)[:, 0]
    x = ft.input("x", xs.shape)
    (y,) = loaded(x, training=True)
    targets = 0.5 * ft.function([x], y)(xs)[::-1].copy()
    loss = ft.mean(ft.square(y - targets))
    optimizer = ft.optim.Adam(loaded.parameters, lr=3e-3)
    step = ft.function([x], loss, updates=optimizer.updates(loss))
    first, *_, last = [step(xs) for _ in range(60)]
    assert last < 0.5 * first

    loaded.save(tmp_path / "tuned.onnx")
    tuned = onnx.load(tmp_path / "tuned.onnx")

    def types(each):
        return {tensor.name: tensor.data_type for tensor in each.graph.initializer}

    assert types(tuned).items() >= types(proto).items()
    results = np.concatenate([run_onnxruntime(tuned, x=each[None])[0] for each in xs])
    assert np.mean((results - targets) ** 2) == pytest.approx(last, rel=0.2)


def test_the_gradient_passes_straight_through_unless_it_saturates(load, device):
    x = F32([[[-9, -1.02, -0.3, 0.2, 1.52, 1.7]]])
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("Transpose", "q", "t", perm=[0, 2, 1]),
        node("DequantizeLinear", "t s z"),
    ]
    loaded = load(model(nodes, {"x": x}, {"s": F32(0.01), "z": np.uint8(102)}))
    given = ft.input("x", x.shape)
    for training, expected in (True, [0, 3, 3, 3, 3, 0]), (False, [0] * 6):
        (dx,) = ft.grad(ft.sum(3 * loaded(given, training=training)[0]), [given])
        np.testing.assert_allclose(ft.function([given], dx, device=device)(x)[0, 0], expected, 1e-6)


def test_save_writes_the_pairs_of_an_applied_model(by_onnxruntime, load, rng, tmp_path):
    loaded, (values,) = load(by_onnxruntime(**RECIPES["u8s8"])), pictures(rng, 1)
    x = ft.input("x", values.shape)
    ft.save(tmp_path / "applied.onnx", [x], [loaded(x)[0] * 2])
    saved = onnx.load(tmp_path / "applied.onnx")
    assert "QuantizeLinear" in {each.op_type for each in saved.graph.node}
    assert relative_error(run_onnxruntime(saved, x=values), 2 * loaded.compile()(values)[0]) < 0.03
