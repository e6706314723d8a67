"""Long loops, which are compiled once, and sequences and optionals at a model's edge."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_same, model, node, run_onnxruntime

import faltung as ft

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def body(nodes, inputs, outputs):
    def declared(names):
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in names.items()]

    return helper.make_graph(nodes, "body", declared(inputs), declared(outputs))


def recurrence(random, shape):
    """A Scan with a float state, a wrapping integer one, and a weight from outside."""
    step = [
        node("MatMul", "h w", "m"),
        node("Add", "m item", "a"),
        node("Tanh", "a", "next"),
        node("Mul", "k factor", "grown"),
        node("Greater", "a zero", "sign"),
    ]
    inner = body(
        step,
        {"h": FLOAT, "k": INT, "item": FLOAT},
        {"next": FLOAT, "grown": INT, "a": FLOAT, "sign": BOOL},
    )
    nodes = [
        node("ReduceMean", "x first", "start", keepdims=0),
        node(
            "Scan",
            "start factor x",
            "last power rows signs",
            body=inner,
            num_scan_inputs=1,
            scan_input_directions=[1],
        ),
    ]
    stored = {
        "w": random(3, 3) / 3,
        "factor": np.int64(-77),
        "zero": np.float32(0),
        "first": np.int64([0]),
    }
    return model(nodes, {"x": shape}, stored, "last power rows signs")


def test_a_long_scan_is_one_step(load, device, random):
    proto = recurrence(random, ("time", "batch", 3))
    function = load(proto).compile(device=device)
    for shape in (3, 2, 3), (40, 2, 3), (41, 5, 3), (300, 1, 3):
        x = random(*shape)
        for actual, expected in zip(function(x), run_onnxruntime(proto, x=x), strict=True):
            assert_same(actual, expected)
    assert len(function.steps(x)) == len(function.steps(random(20000, 1, 3))) < 40


def test_a_scan_of_unknown_sizes_has_gradients(load, random):
    loaded = load(recurrence(random, ("time", "batch", 3)))
    x = ft.input("x", ("t", "n", 3))
    last, _, rows, _ = loaded(x)
    function = ft.function([x], ft.sum(last) + ft.sum(ft.square(rows)))
    for shape in (1, 2, 3), (19, 4, 3):
        report = function.verify(random(*shape), grad=True)
        assert report.ok, report


def counting_loop(condition, trips, x):
    """Adds a row of x in each iteration."""
    step = [
        node("Mod", "i length", "row"),
        node("Gather", "x row", "item"),
        node("Add", "total item", "next"),
        node("Add", "count one", "counted"),
        *condition,
    ]
    inner = body(
        step,
        {"i": INT, "going": BOOL, "total": FLOAT, "count": INT},
        {"again": BOOL, "next": FLOAT, "counted": INT, "item": FLOAT},
    )
    inner.input[0].type.tensor_type.shape.SetInParent()
    stored = {"trips": np.int64(trips), "yes": np.bool_(True), "start": np.float32(0)}
    stored |= {"none": np.int64(0), "one": np.int64(1), "length": np.int64(len(x))}
    stored |= {"most": np.int64(700), "limit": np.float32(200)}
    loop = node("Loop", "trips yes start none", "y n items", body=inner)
    return model([loop], {"x": x}, stored, "y n items")


@pytest.mark.parametrize(
    ("condition", "trips"),
    [(node("Identity", "going", "again"), 30000), (node("Less", "counted most", "again"), 2**62)],
    ids=["for", "while a counter is small"],
)
def test_a_counted_loop_is_one_step(condition, trips, load, random):
    x = random(7)
    proto = counting_loop([condition], trips, x)
    function = load(proto).compile()
    for actual, expected in zip(function(x), run_onnxruntime(proto, x=x), strict=True):
        assert_same(actual, expected)
    assert len(function.steps(x)) < 20


def test_a_loop_that_data_ends_is_compiled_once(load, random):
    x = np.abs(random(7))
    proto = counting_loop([node("Less", "next limit", "again")], 2**62, x)
    function = load(proto).compile()
    kept = []
    for scaled in 20 * x, x:
        results = function(scaled)
        for actual, expected in zip(results, run_onnxruntime(proto, x=scaled), strict=True):
            assert_same(actual, expected)
        kept.append(function.memory(scaled).weights)
    assert results[1] > 100 and kept[0] == kept[1]


def test_a_counter_stays_a_constant(load, random):
    x = random(50)
    proto = counting_loop([node("Identity", "going", "again")], 40, x)
    proto.graph.node.extend(
        [node("Unsqueeze", "n axes", "end"), node("Slice", "x axes end", "part")]
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0]), "axes"))
    assert load(proto)(ft.input("x", x.shape), outputs=["part"])[0].shape == (40,)


def test_a_loop_with_neither_count_nor_condition_obeys_its_body(load, random):
    x = random(7)
    proto = counting_loop([node("Less", "counted most", "again")], 0, x)
    proto.graph.node[0].input[:2] = "", ""
    assert load(proto).compile()(x)[1] == 700


def test_each_iteration_draws_afresh(run):
    inner = body(
        [node("RandomUniform", "", "u", shape=[1]), node("Identity", "going", "again")],
        {"i": INT, "going": BOOL},
        {"again": BOOL, "u": FLOAT},
    )
    proto = model([node("Loop", "trips _", body=inner)], {}, {"trips": np.int64(50)})
    assert len(np.unique(run(proto))) == 50


def test_random_numbers_in_stages(load):
    nodes = [
        node("RandomUniformLike", "x", "u"),
        node("Less", "u x", "kept"),
        node("NonZero", "kept", "where"),
        node("RandomUniformLike", "where", "v", dtype=FLOAT),
    ]
    x = np.full(40, 0.5, np.float32)
    function = load(model(nodes, {"x": x}, outputs="u where v")).compile()
    calls = [function(x) for _ in range(6)]
    for u, where, v in calls:
        assert_same(where[0], np.flatnonzero(u < x))
        assert not set(u) & set(v[0])
    assert len({u[0] for u, _, _ in calls}) == 6


@pytest.fixture
def doubler(load):
    """From a sequence and an optional tensor, to a sequence with that added and its length."""
    kind = helper.make_tensor_type_proto(FLOAT, None)
    listed = helper.make_sequence_type_proto(kind)

    def branch(*nodes):
        return helper.make_graph(
            nodes, "branch", [], [helper.make_value_info(nodes[-1].output[0], listed)]
        )

    nodes = [
        node("OptionalHasElement", "extra", "given"),
        node(
            "If",
            "given",
            then_branch=branch(
                node("OptionalGetElement", "extra", "e"), node("SequenceInsert", "xs e", "longer")
            ),
            else_branch=branch(node("SequenceErase", "xs", "shorter")),
        ),
        node("SequenceLength", "y", "n"),
    ]
    inputs = [
        helper.make_value_info("xs", listed),
        helper.make_value_info("extra", helper.make_optional_type_proto(kind)),
    ]
    outputs = [helper.make_value_info("y", listed), helper.make_tensor_value_info("n", INT, [])]
    return load(
        helper.make_model(
            helper.make_graph(nodes, "test", inputs, outputs),
            opset_imports=[helper.make_opsetid("", 18)],
            ir_version=9,
        )
    )


def test_sequences_and_optionals_are_lists_and_none(doubler, random, tmp_path):
    assert [doubler.type_of(name) for name in ("xs", "extra", "n")] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
        "tensor(int64)",
    ]
    function = doubler.compile()
    xs, extra = [random(2), random(3, 1)], random(4)
    y, n = function(xs, extra=extra)
    np.testing.assert_equal((y, n), ([*xs, extra], 3))
    np.testing.assert_equal(function(xs, None), [xs[:1], 1])
    np.testing.assert_equal(function(xs=xs[:1]), [[], 0])
    flat, arguments = function.prepare(xs, extra)
    assert flat.verify(*arguments).ok
    doubler.save(tmp_path / "saved.onnx")
    np.testing.assert_equal(
        run_onnxruntime(onnx.load(tmp_path / "saved.onnx"), xs=xs, extra=extra), [y, n]
    )


def test_a_sequence_is_not_a_tensor(doubler, random):
    with pytest.raises(ft.Error, match=r'"xs" is a tensor, but must be seq\(tensor\(float\)\)'):
        doubler.compile()(random(2))
    with pytest.raises(ft.Error, match='"xs" is missing'):
        doubler.compile()()
    with pytest.raises(ft.ModelError, match=r'"xs" is seq'):
        doubler(ft.input("xs", (2,)), ft.input("extra", (2,)))
