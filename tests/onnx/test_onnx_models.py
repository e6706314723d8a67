"""A loaded model's inputs, parameters and interior values."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft


@pytest.fixture
def network(random):
    nodes = [
        node("Identity", "scale", "var"),
        node("Identity", "scale", "scale2"),
        node("Sub", "x pixel_mean", "centred"),
        node("Conv", "centred w", "c1", name="stem", pads=[1] * 4),
        node("BatchNormalization", "c1 scale bias mean var", "n1"),
        node("Unsqueeze", "slope axes", "slopes"),
        node("PRelu", "n1 slopes", "p"),
        node("Conv", "p w", "c2"),
        node("BatchNormalization", "c2 scale2 bias mean scale2", "n2"),
        node("Constant", "", "fixed", value=numpy_helper.from_array(random(3, 1, 1))),
        node("Mul", "n2 fixed", "m"),
        node("Mul", "m half", "h"),
        node("ReduceMean", "h spatial", "features", keepdims=0),
        node("Transpose", "fc", "fc_t"),
        node("MatMul", "features fc_t", "product"),
        node("Add", "product fc_bias"),
    ]
    stored = {name: random(3) for name in ["bias", "mean", "slope", "unused"]}
    stored |= {"w": random(3, 3, 3, 3), "fc": random(5, 3), "fc_bias": random(5)}
    stored |= {"scale": np.ones(3, np.float32), "pixel_mean": random(3, 1, 1)}
    stored |= {"half": np.float32(0.5), "axes": [1, 2], "spatial": [2, 3]}
    return model(nodes, {"x": ("n", 3, None, 8)}, stored)


def test_one_function_serves_every_size(network, load, device, rng):
    f = load(network).compile(device=device)
    for shape in (1, 3, 8, 8), (3, 3, 5, 8):
        x = rng.standard_normal(shape, np.float32)
        assert_same(f(x=x)[0], run_onnxruntime(network, x=x)[0])


def test_parameters_are_the_trainable_tensors(network, load):
    assert set(load(network).parameters) == {
        "w",
        "scale",
        "scale2",
        "bias",
        "slope",
        "fc",
        "fc_bias",
    }


def test_assigning_a_parameter_changes_that_one_alone(network, load, device, rng):
    x = rng.standard_normal((2, 3, 8, 8), np.float32)
    loaded = load(network)
    f = loaded.compile(device=device)
    f(x)
    # The two scales change, and the variances that the file ties to them do not.
    for name, layer in ("scale", network.graph.node[4]), ("scale2", network.graph.node[8]):
        loaded.parameters[name].value = value = rng.standard_normal(3, np.float32)
        layer.input[1] = f"new_{name}"
        network.graph.initializer.append(numpy_helper.from_array(value, f"new_{name}"))
        assert_same(f(x)[0], run_onnxruntime(network, x=x)[0])


def test_interior_values_and_node_names(network, load, device):
    loaded = load(network)
    x = ft.input("image", ("batch", 3, 8, 8))
    c1, features = loaded(x, outputs=["c1", "features"])
    assert (c1.shape, features.shape) == (x.shape, x.shape[:2])
    steps = ft.function([x], c1, device=device).steps(np.zeros((1, 3, 8, 8), np.float32))
    assert [step.name for step in steps if step.op == "conv"] == ["stem"]
    with pytest.raises(ft.Error, match='no value named "c9"'):
        loaded(x, outputs=["c9"])


def test_declared_inputs_are_enforced(network, load, device):
    loaded = load(network)
    wrong = np.zeros((1, 3, 8, 9), np.float32)
    with pytest.raises(ft.ShapeError, match=r'input "x" has the shape \[1,3,8,9\]'):
        loaded.compile(device=device)(wrong)
    with pytest.raises(ft.ShapeError, match=r'input "x" has the shape \[1,3,8,9\]'):
        loaded(ft.input("image", wrong.shape))
    with pytest.raises(ft.Error, match=r'input "x" is int32.*takes float32'):
        loaded(ft.input("image", (1, 3, 8, 8), "int32"))
    image = ft.input("image", (None,) * 4)
    with pytest.raises(ft.ShapeError, match='"x"'):
        ft.function([image], loaded(image), device=device)(wrong)


def test_sizes_that_are_not_known_until_the_call(run, rng):
    proto = model([node("Add", "a b", "s"), node("Squeeze", "s")], {"a": ("?", "?"), "b": (-1,)})
    a, b = rng.standard_normal((1, 4), np.float32), np.float32([2])
    proto.graph.output[0].type.tensor_type.elem_type = 1
    assert_same(run(proto, a, b), a[0] + 2)


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_names_that_leave_a_size_free(name, run):
    x = np.float32([[1, -2]])
    assert_same(run(model([node("Neg", "x")], {"x": (name, name)}), x), -x)


def test_a_bound_whose_length_is_declared_unknown(run):
    proto = model([node("Range", "zero x one")], {"x": np.int64([3])}, {"zero": 0, "one": 1})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    proto.graph.output[0].type.tensor_type.elem_type = 7
    assert_same(run(proto, np.int64([3])), np.arange(3))


def test_a_value_given_for_an_initializer_is_never_ignored(load, tmp_path):
    x, b, shape = np.float32([[1, 2]]), np.float32([1, 2]), np.int64([1, 2, 1])
    loaded = load(model([node("Add", "x b", "s"), node("Pow", "s b")], {"x": x, "b": b}, {"b": b}))
    assert_same(loaded.compile()(x, b=b + 1)[0], (x + b + 1) ** (b + 1))
    loaded.save(tmp_path / "untied.onnx")
    with pytest.raises(ft.Error, match='no input "b"'):
        ft.load(tmp_path / "untied.onnx").compile()(x, b=b + 1)

    loaded = load(model([node("Reshape", "x s")], {"x": x, "s": shape}, {"s": shape}))
    with pytest.raises(ft.Error, match='no input "s"'):
        loaded.with_free_batch().compile()(x, s=[1, 1, 2])

    x, off = np.ones(99, np.float32), np.array(False)
    f = load(model([node("Dropout", "x _ on")], {"x": x, "on": off}, {"on": off})).compile()
    assert_same(f(x)[0], x)
    assert set(f(x, on=~off)[0]) == {0, 2}


def test_an_initializer_that_is_also_an_input(load, run, device):
    x, default, given = np.float32([[1, 2], [10, 20], [100, 200]])
    proto = model([node("Add", "x b")], {"x": x, "b": default}, {"b": default})
    assert [value.name for value in load(proto).inputs] == ["x"]
    assert_same(run(proto, x), x + default)
    inputs = [ft.input("x", (2,)), ft.input("b", (2,))]
    assert_same(ft.function(inputs, load(proto)(*inputs), device=device)(x, given)[0], x + given)


def test_nodes_run_in_any_order(run):
    x = np.float32([1, -2])
    nodes = [node("Add", "a b"), node("Neg", "a", "b"), node("Relu", "x", "a")]
    assert_same(run(model([node("Sub", "y x", "z"), *nodes], {"x": x}, outputs="z"), x), -x)


def test_a_long_chain_loads(load):
    nodes = [node("Identity", f"v{i}", f"v{i + 1}") for i in reversed(range(50_000))]
    x = ft.input("x", (2,))
    assert load(model(nodes, {"v0": (2,)}, outputs="v50000"))(x)[0].shape == (2,)
