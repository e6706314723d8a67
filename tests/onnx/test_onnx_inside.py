"""Looking inside a model, and the single operators that `save` writes for composite functions."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx_models import model, node

import faltung as ft
from faltung import nn


def test_interior_values_can_be_outputs(load, rng):
    nodes = [node("Relu", "x", "/layer1/act/Relu_output_0"), node("Shape", "x", "size")]
    loaded = load(model([*nodes, node("Neg", "/layer1/act/Relu_output_0")], {"x": ("n", 3)}))
    assert set(loaded.values) == {"/layer1/act/Relu_output_0", "size", "y"}
    x = rng.standard_normal((2, 3), np.float32)
    size, active = loaded.compile(outputs=["size", "/layer1/act/Relu_output_0"])({"x": x})
    assert size.tolist() == [2, 3] and (active == x.clip(0)).all()
    for wrong in "layer1.act", "/layer1/act/Relu_outptu_0":
        with pytest.raises(ft.Error, match='did you mean "/layer1/act/Relu_output_0"'):
            loaded.compile(outputs=[wrong])


def test_outputs_can_be_named(tmp_path):
    x = ft.input("x", (2,))
    ft.save(tmp_path / "a.onnx", [x], {"twice": 2 * x, "Mul": x})
    assert [y.name for y in ft.load(tmp_path / "a.onnx").outputs] == ["twice", "Mul"]
    with pytest.raises(ft.Error, match='"x" is empty, or that of an input'):
        ft.save(tmp_path / "a.onnx", [x], [-x], output_names=["x"])


COMPOSITES = {
    "linear": ("Resize", lambda x: ft.resize(x, scale=2, mode="linear")),
    "to a size": ("Resize", lambda x: ft.resize(x, (9, 4), mode="linear")),
    "corners": ("Resize", nn.Upsample(3, mode="linear", align_corners=True)),
    "cubic": ("Resize", lambda x: ft.resize(x, (7, 11), mode="cubic", cubic_a=-0.5)),
    "nearest": ("Resize", nn.Upsample((3, 2))),
    "leaky": ("LeakyRelu", lambda x: ft.leaky_relu(x, 0.2)),
    "relu6": ("Clip", lambda x: ft.clip(x, 0, 6)),
    "hard swish": ("HardSwish", lambda x: x * ft.clip(x + 3, 0, 6) / 6),
    "hard sigmoid": ("HardSigmoid", lambda x: ft.clip(x + 3, 0, 6) / 6),
    "gelu": ("Div Erf Add Mul Mul", ft.gelu),
    "layer norm": ("LayerNormalization", nn.LayerNorm(5)),
    "wide layer norm": ("LayerNormalization", nn.LayerNorm((4, 6, 5), affine=False)),
    "instance norm": ("InstanceNormalization", nn.InstanceNorm(4, affine=True)),
    "group norm": ("Reshape InstanceNormalization Reshape", nn.GroupNorm(2, 4, affine=False)),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_is_saved_as_its_operator(name, rng, tmp_path):
    operators, build = COMPOSITES[name]
    for parameter in getattr(build, "parameters", {}).values():
        parameter.value = rng.standard_normal(parameter.shape)
    x, data = ft.input("x", (2, 4, 6, 5)), 4 * rng.standard_normal((2, 4, 6, 5), np.float32)
    ft.save(path := tmp_path / "a.onnx", [x], [build(x)])
    onnx.checker.check_model(path, full_check=True)
    reached, written = {"x"}, []
    for each in onnx.load(path).graph.node:
        if reached & set(each.input):
            reached |= set(each.output)
            written.append(each.op_type)
    assert written == [*operators.split(), "Identity"]
    expected = ft.function([x], build(x), device="reference")(data)
    for run in (
        lambda feed: onnxruntime.InferenceSession(path).run(None, feed),
        ft.load(path).compile(),
    ):
        assert_allclose(run({"x": data})[0], expected, atol=2e-5)
