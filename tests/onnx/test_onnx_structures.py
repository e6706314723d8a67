"""Subgraphs, functions, sequences, shape arithmetic, and shapes that depend on data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, model, node, run_onnxruntime
from onnx_structures import BOOL, FLOAT, INT, W, call, examples, function, subgraph, typed

import faltung as ft

EXAMPLES = examples()


def inputs(rng, count=12):
    return [rng.standard_normal((n, 3), np.float32) for n in ([2, 5, 5, 1] * count)[:count]]


def assert_all_same(actual, expected):
    for a, b in zip(actual, expected, strict=True):
        assert_same(a, b)


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_match_onnx_runtime(name, load, device, rng):
    f = load(EXAMPLES[name]).compile(device=device)
    for x in inputs(rng):
        expected = run_onnxruntime(EXAMPLES[name], x=x)
        # The second call repeats the stages of the first.
        assert_all_same(f(x), expected)
        assert_all_same(f(x), expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_saving_keeps_the_structure_and_the_new_weights(name, load, tmp_path, rng):
    m = load(EXAMPLES[name])
    for parameter in m.parameters.values():
        parameter.value = rng.standard_normal(parameter.shape, np.float32) / 2
    m.save(tmp_path / "saved.onnx")
    again = ft.load(tmp_path / "saved.onnx")
    assert set(again.parameters) == set(m.parameters)
    for x in inputs(rng, 6):
        expected = m.compile()(x)
        assert_all_same(again.compile()(x), expected)
        assert_all_same(run_onnxruntime(onnx.load(tmp_path / "saved.onnx"), x=x), expected)


def test_weights_in_subgraphs_and_functions_are_parameters(load):
    assert set(load(EXAMPLES["if_data"]).parameters) == {"w", "own"}
    assert set(load(EXAMPLES["functions"]).parameters) == {"w"}


@pytest.mark.parametrize("name", ["if_size", "recurrence", "functions", "sequences"])
def test_what_sizes_decide_has_gradients(name, load, rng):
    assert ft.check_grad(load(EXAMPLES[name]), inputs(rng, 1)).ok


def test_shape_arithmetic_stays_symbolic(load, rng):
    x = ft.input("x", ("n", 3))
    f = ft.function([x], load(EXAMPLES["shape_arithmetic"])(x))
    for value in inputs(rng, 4):
        assert_all_same(f(value), run_onnxruntime(EXAMPLES["shape_arithmetic"], x=value))


def test_shape_arithmetic_rounds_as_float32_does(load, run):
    nodes = [
        node("Shape", "x", "n"),
        node("Cast", "n", "real", to=FLOAT),
        node("Mul", "real scale", "scaled"),
        node("Cast", "scaled", "shape", to=INT),
        node("ConstantOfShape", "shape"),
    ]
    proto = typed(nodes, {"scale": np.float32(0.7)}, {"x": ("n",)})
    assert run(proto, np.zeros(10, np.float32)).shape == (7,)
    with pytest.raises(ft.ShapeError, match="unknown size"):
        load(proto)(ft.input("x", ("n",)))


@pytest.mark.parametrize("name", ["if_data", "until_small", "counted_slices"])
def test_expressions_cannot_depend_on_data(name, load):
    with pytest.raises(ft.ShapeError, match=r"depends on data.*compile\(\), in node"):
        load(EXAMPLES[name])(ft.input("x", (2, 3)))


def test_looking_inside_stages(load, rng):
    m = load(EXAMPLES["counted_slices"])
    f, x = m.compile(), rng.standard_normal((40, 3), np.float32)
    steps = f.steps(x)
    assert [step.name for step in steps if step.op == "matmul"] == ["backbone"]
    assert steps[-1].shape == f(x)[0].shape
    assert [entry.step.name for entry in f.profile(x, runs=2).steps] == [s.name for s in steps]
    assert f"{len(steps)} steps" in f.explain(x)
    assert f.verify(x).ok and f.verify(x).steps >= len(steps)
    report = f.verify(x, grad=True)
    assert report.ok and report.derivatives > 1
    assert [parameter.name for parameter in f.state] == ["w"]
    assert m.graph(x)[0].shape == f(x)[0].shape


def test_stages_see_new_weights_and_serve_several_threads(load, rng):
    m = load(EXAMPLES["counted_slices"])
    f, xs = m.compile(threads=1), inputs(rng, 64)
    f(xs[0])
    m.parameters["w"].value = -W
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(xs, pool.map(f, xs), strict=True):
            assert_all_same(result, run_onnxruntime(EXAMPLES["counted_slices"], x=-x))


@pytest.mark.parametrize(("trips", "start", "rows"), [(0, "_", 0), (3, "false", 0), (3, "_", 3)])
def test_a_loop_without_a_condition_ignores_its_bodys(trips, start, rows, run):
    body = subgraph([], {"i": INT, "go": BOOL}, {"false": BOOL, "i": INT})
    proto = model([node("Loop", f"trips {start}", body=body)], {}, {"trips": trips, "false": False})
    assert_same(run(proto), np.arange(rows))


def test_unsupported_operators_are_found_inside(load):
    inner = subgraph([node("Dot", "x", "t", name="deep")], {}, {"t": FLOAT})
    nodes = [node("If", "c", "a", then_branch=inner, else_branch=inner), call("F", "a", name="f")]
    body = [node("Dot", "a", "b", name="first"), node("Gelu", "b", "c", name="second")]
    with pytest.raises(ft.ModelError) as error:
        load(typed(nodes, {"c": True}, functions=[function("F", "a", "c", body, opset=18)]))
    assert str(error.value).splitlines()[1:] == [
        '  Dot (domain ai.onnx, opset 18) in node "f/first"',
        '  Dot (domain ai.onnx, opset 20) in nodes "deep", "deep"',
        '  Gelu (domain ai.onnx, opset 18, supported at opsets 20 to 29) in node "f/second"',
    ]


def test_faulty_structures(load):
    def refused(cause, nodes, *functions):
        with pytest.raises(ft.ModelError, match=cause):
            load(typed(nodes, {"c": True}, functions=functions))

    f, g = function("F", "a", "y", [call("G", "a")]), function("G", "a", "y", [call("F", "a")])
    refused('"F" calls itself', [call("F", "x")], f, g)
    refused(
        'reads "x", which nothing', [call("F", "x")], function("F", "a", "y", [node("Neg", "x")])
    )
    inner = subgraph([node("Neg", "y", "t")], {}, {"t": FLOAT})
    refused("cycle", [node("If", "c", then_branch=inner, else_branch=inner)])
    refused("only a tensor can be an output", [node("SequenceConstruct", "x")])
    refused("a sequence, not a tensor", [node("SequenceEmpty", "", "s"), node("Neg", "s")])


def test_an_input_without_a_rank(load, device):
    f = load(typed([node("Transpose", "x")], inputs={"x": None})).compile(device=device)
    for shape in (), (2,), (1, 2, 3):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert_same(f(x)[0], x.T)


def test_a_call_may_replace_initializers_that_are_inputs(load, device):
    x, b, shape = np.float32([1, 2]), np.float32([10, 20]), np.int64([2, 1])
    nodes = [node("Add", "x b", "s"), node("Reshape", "s shape")]
    proto = model(nodes, {"x": x, "shape": shape, "b": b}, {"b": b, "shape": shape})
    f = load(proto).compile(device=device)
    assert_same(f(x, b=[5, 7])[0], np.float32([[6], [9]]))
    assert_same(f(x, [1, 2])[0], np.float32([[11, 22]]))
    assert_same(f(x, shape=[1, 2], b=x)[0], np.float32([[2, 4]]))
    assert_same(f(x)[0], np.float32([[11], [22]]))
    with pytest.raises(ft.ShapeError, match='input "b"'):
        f(x, b=[1, 2, 3])


def test_float16_is_rounded_only_at_casts_and_outputs(load, device):
    x = np.float16([300, 1.001])
    nodes = [
        node("Mul", "x x", "square"),
        node("Div", "square x"),
        node("Cast", "square", "rounded", to=FLOAT),
    ]
    y, rounded = load(model(nodes, {"x": x}, outputs="y rounded")).compile(device=device)(x)
    assert_same(y, x)
    assert_same(rounded, np.float32([np.inf, x[1] * x[1]]))
