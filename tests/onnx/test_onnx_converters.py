"""What converters and optimisers really write, beside what the specification says."""

import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, floats, model, node, run_onnxruntime, single

import faltung as ft


def test_operator_form_quantisation(run):
    x = np.uint8([0, 3, 10, 255]).reshape(1, 1, 1, 4)
    w = np.int8([2, -3]).reshape(2, 1, 1, 1)
    scales = np.float32(0.5), np.uint8(3), w, np.float32([0.25, 0.5]), np.int8([0, 0])
    proto = single("QLinearConv", x, *scales, np.float32(0.125), np.uint8(128))
    assert run(proto, x).reshape(2, 4).tolist() == [[122, 128, 142, 255], [146, 128, 86, 0]]


def test_dynamic_quantisation_pads_with_the_zero_point(run):
    x = floats([-1, 0, 1, 4], (1, 1, 2, 2))
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("ConvInteger", "q w zero", pads=[1] * 4),
    ]
    proto = model(nodes, {"x": x}, {"w": np.ones((1, 1, 3, 3), np.uint8)})
    assert run(proto, x).ravel().tolist() == [204] * 4


def test_a_dropped_coordinate_mode(run):
    x = floats([10, 20, 30])
    attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    proto = single("Resize", x, None, None, np.int64([1, 1, 5]), opset=15, **attributes)
    assert_same(run(proto, x), floats([10, 10, 20, 30, 30]))


W = np.random.default_rng(1).standard_normal((4, 4, 3, 3), np.float32)
GRID = np.random.default_rng(2).uniform(-1, 1, (1, 3, 3, 2)).astype(np.float32)
SCALES = np.float32([1, 1, 2, 2])


@pytest.mark.parametrize(
    ("op", "stored", "written", "meant"),
    [
        ("Conv", [W], {"kernel_shape": [1, 1]}, {}),
        ("Conv", [W], {"auto_pad": "SAME_UPPER", "pads": [1] * 4}, {"pads": [1] * 4}),
        ("Conv", [W], {"auto_pad": "", "__note": 1, "consumed_inputs": [0]}, {}),
        ("ConvTranspose", [W], {"output_shape": [1, 4, 7, 8]}, {}),
        ("GridSample", [GRID], {"mode": "bicubic"}, {"mode": "cubic"}),
        ("Resize", [None, SCALES], {"mode": "bilinear"}, {"mode": "linear"}),
        ("LeakyRelu", [], {"alpha": 2}, {"alpha": 2.0}),
        ("BatchNormalization", [SCALES] * 4, {"spatial": 0, "is_test": 1}, {}),
    ],
)
def test_attributes_with_one_possible_reading(op, stored, written, meant, run, random):
    x = random(1, 4, 5, 6)
    (expected,) = run_onnxruntime(single(op, x, *stored, **meant), x=x)
    assert_same(run(single(op, x, *stored, **written), x), expected)


def test_an_rnn_with_the_schemas_default_activations(run, random):
    x = random(3, 2, 4)
    proto = single(
        "RNN", x, random(1, 5, 4), random(1, 5, 5), hidden_size=5, activations=["Tanh"] * 2
    )
    assert_same(run(proto, x), run_onnxruntime(proto, x=x)[0])


def test_an_attribute_that_became_an_input(run, random):
    x = random(2, 1, 3)
    assert_same(run(single("Squeeze", x, axes=[1]), x), x[:, 0])
    assert_same(run(single("ReduceSum", x, axes=[2], keepdims=0), x), x.sum(2))
    assert_same(run(single("Clip", x, min=0.0, max=0.5), x), x.clip(0, 0.5))


def test_a_bias_whose_scales_name_no_axis(run):
    x, scales = np.int32([4, -6, 8]), np.float32([0.5, 2, 3])
    assert_same(run(single("DequantizeLinear", x, scales, opset=11), x), x.astype("f") * scales)


@pytest.mark.parametrize(
    ("op", "stored", "attributes"),
    [
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 3.0}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [], {"across_channels": 0}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
        ("DynamicSlice", [np.int64([1]), np.int64([-1]), np.int64([3])], {}),
    ],
)
def test_experimental_operators(op, stored, attributes, run, random):
    x = random(2, 3, 5, 6)
    proto = single(op, x, *stored, opset=8, **attributes)
    assert_same(run(proto, x), run_onnxruntime(proto, x=x)[0])


def test_old_fills(run):
    x = np.int64([2, 1])
    proto = single("ConstantFill", x, opset=6, input_as_shape=1, extra_shape=[3], value=1.5)
    assert_same(run(proto, x), np.full((2, 1, 3), 1.5, np.float32))
    proto = single("GivenTensorFill", x, opset=6, values=[4.0, 5.0])
    assert_same(run(proto, x), np.float32([4, 5]))


def microsoft(op, inputs, outputs="y", **attributes):
    """One node, whose inputs are all the model's."""
    names = ["_" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    main = node(op, " ".join(names), outputs, domain="com.microsoft", **attributes)
    main.output[:] = ["" if name == "_" else name for name in main.output]
    proto = model([main], feed, outputs=outputs.replace("_", ""), opset=17)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto, feed


def microsoft_cases():
    rng = np.random.default_rng(0)

    def r(*shape):
        return rng.standard_normal(shape, np.float32)

    def codes(*shape):
        return rng.integers(0, 256, shape, np.uint8)

    mask = np.int32([[1, 1, 1], [1, 1, 0]])
    ids = rng.integers(0, 5, (2, 3), np.int32)
    conv = [r(1, 2, 5, 5), r(3, 2, 3, 3), r(3)]
    heads = {"num_heads": 2}
    bits = {"K": 40, "N": 3, "block_size": 16}
    one = np.float32(0.02)
    return [
        ("FusedConv", conv, "y", {"activation": "Relu"}),
        ("FusedConv", [*conv, r(1, 3, 3, 3)], "y", {"activation": "Sigmoid"}),
        ("FusedConv", conv, "y", {"activation": "Clip", "activation_params": [-1.0, 0.5]}),
        ("FusedConv", conv, "y", {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        (
            "FusedGemm",
            [r(2, 3), r(4, 3), r(4)],
            "y",
            {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1},
        ),
        ("FusedMatMul", [r(2, 3, 4), r(2, 5, 4)], "y", {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [r(4, 2, 3), r(2, 4, 5)], "y", {"transBatchA": 1, "transA": 1}),
        ("Gelu", [r(2, 3)], "y", {}),
        ("BiasGelu", [r(2, 3), r(3)], "y", {}),
        ("FastGelu", [r(2, 3), r(3)], "y", {}),
        ("QuickGelu", [r(2, 3)], "y", {}),
        ("SkipLayerNormalization", [r(2, 3, 8), r(2, 3, 8), r(8), r(8), r(8)], "y _ _ s", {}),
        ("SkipSimplifiedLayerNormalization", [r(2, 3, 8), r(2, 3, 8), r(8)], "y _ _ s", {}),
        (
            "EmbedLayerNormalization",
            [ids, ids % 2, r(5, 8), r(4, 8), r(2, 8), r(8), r(8), mask],
            "y n",
            {},
        ),
        ("Attention", [r(2, 3, 8), r(8, 24), r(24), mask], "y", heads),
        (
            "Attention",
            [r(2, 3, 8), r(8, 24), r(24), np.int32([3, 2]), None, r(1, 2, 3, 3)],
            "y",
            heads,
        ),
        (
            "Attention",
            [r(2, 3, 8), r(8, 24), r(24), None, r(2, 2, 2, 5, 4)],
            "y p",
            heads | {"unidirectional": 1},
        ),
        ("MultiHeadAttention", [r(2, 4, 8), r(2, 3, 8), r(2, 3, 6), r(22), mask], "y", heads),
        ("Attention", [r(2, 3, 8), r(8, 24), r(24), np.int32([3, 2, 1, 0])], "y", heads),
        (
            "MultiHeadAttention",
            [r(2, 4, 8), r(2, 2, 3, 4), r(2, 2, 3, 4)],
            "y",
            heads | {"scale": 0.3},
        ),
        (
            "QAttention",
            [codes(2, 3, 8), codes(8, 24), r(24), one, one, None, np.uint8(120), np.uint8(130)],
            "y",
            heads,
        ),
        ("NhwcMaxPool", [codes(1, 5, 5, 3)], "y", {"kernel_shape": [2, 2]}),
        ("MatMulNBits", [r(2, 40), codes(3, 3, 8), r(3, 3)], "y", bits | {"bits": 4}),
        (
            "MatMulNBits",
            [r(2, 40), codes(3, 3, 8), r(3, 3), codes(3, 2), None, r(3)],
            "y",
            bits | {"bits": 4},
        ),
    ]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), microsoft_cases())
def test_microsoft_operators(op, inputs, outputs, attributes, load, device):
    proto, feed = microsoft(
        op, [x if x is None else np.asarray(x) for x in inputs], outputs, **attributes
    )
    results = load(proto).compile(device=device)(**feed)
    for actual, expected in zip(results, run_onnxruntime(proto, **feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-4, strict=True)


def test_microsoft_operators_that_its_cpu_lacks(run, random):
    x, skip, scale, bias = random(2, 3, 3, 4), random(2, 4), random(4), random(4)
    grouped = (x + skip[:, None, None]).reshape(2, 9, 2, 2)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    ) * scale + bias
    proto, feed = microsoft("SkipGroupNorm", [x, scale, bias, skip], groups=2, activation=1)
    assert_same(run(proto, *feed.values()), y / (1 + np.exp(-y)))

    w = random(5, 1, 1, 4)
    assert_same(run(microsoft("NhwcConv", [x, w])[0], x, w), x @ w[:, 0, 0].T)
    assert_same(run(microsoft("BiasAdd", [x, bias, -x])[0], x, bias, -x), x + bias - x)
    gate = (x + bias)[..., 2:]
    (expected,) = run_onnxruntime(single("Gelu", gate), x=gate)
    assert_same(
        run(microsoft("BiasSplitGelu", [x, bias])[0], x, bias), (x + bias)[..., :2] * expected
    )


def test_an_optimised_file_runs_and_trains(tmp_path, random):
    nodes = [
        node("Conv", "x w b", "c"),
        node("Relu", "c", "r"),
        node("Flatten", "r", "f"),
        node("Gemm", "f u d", "g"),
        node("Tanh", "g", "t"),
        node("Gemm", "t v"),
    ]
    shapes = {"w": (3, 2, 3, 3), "b": (3,), "u": (12, 5), "d": (5,), "v": (5, 2)}
    x = random(1, 2, 4, 4)
    proto = model(nodes, {"x": x}, {name: random(*shape) for name, shape in shapes.items()})
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(
        None, {"x": x}
    )
    assert {"FusedConv", "FusedGemm"} <= {
        each.op_type for each in onnx.load(tmp_path / "fused.onnx").graph.node
    }
    fused = ft.load(tmp_path / "fused.onnx")
    assert_same(fused.compile()(x)[0], expected)
    assert fused.parameters.keys() == shapes.keys() and fused.head().classes == 2


NARROW = """int4 uint4 int2 uint2 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float4_e2m1fn float6_e2m3fn float6_e3m2fn"""


@pytest.mark.parametrize("name", NARROW.split())
def test_narrow_weights_run_and_are_saved_as_they_were(name, load, rng, random, tmp_path):
    dtype = getattr(ml_dtypes, name)
    codes = rng.integers(
        0, 2 ** (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits, (7, 3)
    )
    w = codes.astype(np.uint8).view(dtype)
    w[~(np.abs(w.astype("f")) < 500)] = 1
    x, scales = random(2, 3), random(7) / 100
    nodes = [
        node("Transpose", "w", "t"),
        node("DequantizeLinear", "t scales", "d"),
        node("MatMul", "x d"),
    ]
    loaded = load(model(nodes, {"x": x}, {"w": w, "scales": scales}, opset=28))
    assert_same(loaded.compile()(x)[0], x @ (w.astype("f").T * scales))
    loaded.save(tmp_path / "saved.onnx")
    stored = {each.name: each for each in onnx.load(tmp_path / "saved.onnx").graph.initializer}
    assert stored["w"] == numpy_helper.from_array(w, "w")


@pytest.mark.parametrize("name", [name for name in NARROW.split() if "float" in name])
def test_casts_round_as_ml_dtypes_does(name, run, random, rng):
    dtype = getattr(ml_dtypes, name)
    x = random(4000) * np.exp2(rng.integers(-12, 12, 4000)).astype("f")
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [node("Cast", "x", "n", to=kind, saturate=0), node("Cast", "n", to=TensorProto.FLOAT)]
    np.testing.assert_array_equal(
        run(model(nodes, {"x": x}, opset=28), x), x.astype(dtype).astype("f")
    )


def test_sparse_tensors(run, random):
    x, values = random(2, 3), numpy_helper.from_array(np.float32([5, -7]), "s")
    for indices in [1, 5], [[0, 1], [1, 2]]:
        proto = model([node("Add", "x s")], {"x": x})
        sparse = helper.make_sparse_tensor(
            values, numpy_helper.from_array(np.int64(indices)), [2, 3]
        )
        proto.graph.sparse_initializer.append(sparse)
        expected = x + np.float32([[0, 5, 0], [0, 0, -7]])
        assert_same(run(proto, x), expected)
        nodes = [node("Constant", "", "s", sparse_value=sparse), node("Add", "x s")]
        assert_same(run(model(nodes, {"x": x}), x), expected)


def constants(**values):
    return [
        node("Constant", "", name, value=numpy_helper.from_array(x)) for name, x in values.items()
    ]


@pytest.fixture
def paddle_style(random):
    """Weights in Constant nodes, beside a formula's own number."""
    nodes = [
        *constants(w=random(4, 3), b=random(3), gain=np.float32([2]), constant_0=np.float32([3])),
        node("Mul", "x gain", "g"),
        node("Add", "g constant_0", "h"),
        node("MatMul", "h w", "m"),
        node("Add", "m b", "logits"),
        node("Softmax", "logits", "p"),
        node("Identity", "p"),
    ]
    return model(nodes, {"x": ("n", 4)})


def test_weights_in_constant_nodes_train(paddle_style, load, random, tmp_path):
    loaded = load(paddle_style)
    assert loaded.parameters.keys() == {"w", "b", "gain"}
    assert (loaded.head().classes, loaded.head().parameters) == (3, ["w", "b"])
    loaded.with_head(5).save(tmp_path / "saved.onnx")
    x = random(2, 4)
    (expected,) = run_onnxruntime(onnx.load(tmp_path / "saved.onnx"), x=x)
    again = ft.load(tmp_path / "saved.onnx")
    assert_same(again.compile()(x)[0], expected)
    assert again.parameters.keys() == {"w", "b", "gain"}


def test_the_bias_of_one_class_trains(load, random):
    nodes = [
        *constants(b=random(1)),
        node("MatMul", "x w", "m"),
        node("Add", "m b", "z"),
        node("Sigmoid", "z"),
    ]
    assert load(model(nodes, {"x": (2, 4)}, {"w": random(4, 1)})).head().parameters == ["w", "b"]


def test_a_checkpoint_from_when_those_were_constants(paddle_style, load, random, tmp_path):
    def trainer():
        loaded, x = load(paddle_style), ft.input("x", (2, 4))
        updates = ft.optim.Adam(loaded.parameters, 0.1).updates(ft.sum(ft.square(loaded(x)[0])))
        return loaded, ft.function([x], [], updates=updates)

    first, step = trainer()
    step(random(2, 4))
    path = tmp_path / "old.safetensors"
    ft.save_checkpoint(path, step)
    tensors = safetensors.numpy.load_file(path)
    old = {name: x for name, x in tensors.items() if not {"b", "gain"} & set(name.split("."))}
    assert len(old) == len(tensors) - 6
    safetensors.numpy.save_file(old, path, {"faltung.format_version": "1"})
    second, step = trainer()
    ft.load_checkpoint(path, step)
    assert_same(second.parameters["w"].value, first.parameters["w"].value)
    assert second.parameters["gain"].value == 2


def test_frozen_tensors_are_named(load, random, tmp_path):
    nodes = [
        *constants(b=random(300), table=random(2, 300)),
        node("MatMul", "x w", "m"),
        node("Add", "m b", "h"),
        node("Mul", "h table"),
    ]
    loaded = load(model(nodes, {"x": (2, 4)}, {"w": random(4, 300)}))
    assert loaded.parameters.keys() == {"w", "b"} and list(loaded.frozen) == ["table"]
    command = ["faltung", "explain", tmp_path / "model.onnx"]
    printed = subprocess.check_output(command, text=True)
    assert "trainable: 1500 values in 2 tensors" in printed and '"table" [2,300]' in printed
    fields = json.loads(subprocess.check_output([*command, "--json"]))
    assert (fields["trainable_values"], fields["frozen"]) == (1500, {"table": [2, 300]})


ENDINGS = {
    "keras, dense and sigmoid": [
        node("MatMul", "f w", "m"),
        node("Add", "m b", "logits"),
        node("Sigmoid", "logits"),
    ],
    "keras, a convolution back to channels-last": [
        node("Conv", "p k b", "c"),
        node("Transpose", "c", "t", perm=[0, 2, 3, 1]),
        node("Squeeze", "t inner", "logits"),
        node("Softmax", "logits"),
    ],
    "paddle, a reshaped bias and a scale": [
        node("MatMul", "f w", "m"),
        node("Reshape", "b row", "r"),
        node("Add", "m r", "logits"),
        node("Softmax", "logits", "s"),
        node("Mul", "s one", "scaled"),
        node("Add", "scaled zero"),
    ],
    "timm, a convolution and a flatten": [node("Conv", "p k b", "c"), node("Flatten", "c")],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_heads(ending, load, random):
    stored = {"w": random(4, 3), "k": random(3, 4, 1, 1), "b": random(3)}
    stored |= {"inner": np.int64([1, 2]), "row": np.int64([1, 3])}
    stored |= {"one": np.float32(1), "zero": np.float32(0)}
    nodes = [node("GlobalAveragePool", "x", "p"), node("Flatten", "p", "f"), *ENDINGS[ending]]
    loaded = load(model(nodes, {"x": (1, 4, 2, 2)}, stored))
    head = loaded.head()
    assert (head.classes, len(head.parameters)) == (3, 2)
    assert head.logits == ("y" if "timm" in ending else "logits")
    assert loaded.with_head(7).compile()(random(1, 4, 2, 2))[0].shape == (1, 7)


def test_a_fixed_batch_through_layer_norm(load, random):
    nodes = [
        node("Transpose", "x", "t", perm=[0, 2, 3, 1]),
        node("LayerNormalization", "t scale bias", "n"),
        node("MatMul", "n w", "m"),
        node("Transpose", "m", perm=[0, 3, 1, 2]),
    ]
    stored = {"scale": random(4), "bias": random(4), "w": random(4, 4)}
    assert load(model(nodes, {"x": (1, 4, 3, 3)}, stored)).takes_any_batch
