"""Models with subgraphs, functions and shapes that depend on data. They also seed the fuzzer."""

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper
from onnx_models import model, node

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
W = np.float32([[1, -2, 0.5], [3, 0.25, -1], [-0.5, 2, 1]]) / 4


def subgraph(nodes, inputs, outputs, stored=None):
    """Inputs and outputs map names to element types. None stands for a sequence of floats."""

    def declare(name, kind):
        if kind is None:
            return helper.make_tensor_sequence_value_info(name, FLOAT, None)
        return helper.make_tensor_value_info(name, kind, None if kind == FLOAT else ())

    return helper.make_graph(
        nodes,
        "inner",
        [declare(*each) for each in inputs.items()],
        [declare(*each) for each in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (stored or {}).items()],
    )


def typed(nodes, stored=None, inputs=None, functions=(), outputs="y"):
    """A model from x, which is (n, 3), to float32 outputs."""
    proto = model(nodes, inputs or {"x": ("n", 3)}, stored, outputs)
    for output in proto.graph.output:
        output.type.tensor_type.elem_type = FLOAT
    proto.ir_version = 10
    proto.opset_import.append(helper.make_opsetid("local", 1))
    proto.functions.extend(functions)
    return proto


def function(name, inputs, outputs, nodes, opset=20, **options):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, **options
    )


def call(op, inputs, outputs="y", **attributes):
    return node(op, inputs, outputs, domain="local", **attributes)


def referring(proto, name, to):
    proto.attribute.add(name=name, ref_attr_name=to, type=AttributeProto.FLOAT)
    return proto


def branch(condition):
    """The branches use the same names, an outer weight, and a weight of their own."""
    yes = subgraph([node("MatMul", "late w", "t")], {}, {"t": FLOAT})
    nodes = [node("MatMul", "x own", "t"), node("Concat", "t t", "u", axis=1)]
    no = subgraph(nodes, {}, {"u": FLOAT}, {"own": -W.T})
    nodes = [
        *condition,
        node("Tanh", "x", "late"),
        node("If", "c", then_branch=yes, else_branch=no),
    ]
    return typed(nodes, {"w": W, "zero": np.float32(0), "first": 0, "two": 2})


def recurrence():
    """One iteration for each row of x, with a carried value, a scan output and a sequence."""
    body = [
        node("Gather", "x i", "row"),
        node("MatMul", "h w", "mixed"),
        node("Add", "mixed row", "next"),
        node("Tanh", "next", "scan"),
        node("SequenceInsert", "list next first", "longer"),
        node("Identity", "go", "still"),
    ]
    inputs = {"i": INT, "go": BOOL, "h": FLOAT, "list": None}
    outputs = {"still": BOOL, "next": FLOAT, "longer": None, "scan": FLOAT}
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n true start none", "last all rows", body=subgraph(body, inputs, outputs)),
        node("SequenceAt", "all end", "oldest"),
        node("Sum", "rows last oldest"),
    ]
    return typed(nodes, {"w": W, "first": 0, "end": -1, "true": True, "start": W[0]})


def until_small():
    """Halves x until its largest element is under 1/8."""
    body = [
        node("Mul", "h half", "next"),
        node("ReduceMax", "next", "top", keepdims=0),
        node("Greater", "top bound", "still"),
    ]
    inputs = {"i": INT, "go": BOOL, "h": FLOAT}
    body = subgraph(body, inputs, {"still": BOOL, "next": FLOAT, "top": FLOAT})
    nodes = [node("Abs", "x", "a"), node("Loop", "_ true a", "y tops", body=body)]
    stored = {"true": True, "half": np.float32(0.5), "bound": np.float32(0.125)}
    return typed(nodes, stored, outputs="y tops")


def functions():
    """Nested calls, a default attribute, a reference, an overload and an omitted input."""
    leaky = referring(node("LeakyRelu", "t", "u"), "alpha", "slope")
    layer = [node("Gemm", "a weight bias", "t"), leaky]
    default = [helper.make_attribute("slope", 0.25)]
    block = [
        referring(call("Layer", "a weight", "t"), "slope", "s"),
        call("Layer", "t weight", "u"),
    ]
    other = call("Layer", "b w b", "y")
    other.overload = "other"
    return typed(
        [call("Block", "x w", "a", s=0.5), call("Block", "a w", "b"), other],
        {"w": W},
        functions=[
            function("Layer", "a weight bias", "u", layer, attribute_protos=default),
            function("Layer", "a weight bias", "u", [node("Mul", "a bias", "u")], overload="other"),
            function("Block", "a weight", "u", block, attributes=["s"]),
        ],
    )


def counted_slices():
    """Twice, keeps as many rows as there are positive elements in a column."""
    nodes = [node("MatMul", "x w", "v0", name="backbone")]
    for i in range(2):
        nodes += [
            node("Gather", f"v{i} first", f"column{i}", axis=1),
            node("Greater", f"column{i} zero", f"mask{i}"),
            node("Cast", f"mask{i}", f"ones{i}", to=INT),
            node("ReduceSum", f"ones{i}", f"count{i}"),
            node("Slice", f"v{i} origin count{i}", f"kept{i}"),
            node("Sin", f"kept{i}", f"v{i + 1}"),
        ]
    nodes.append(node("Concat", "v2 v0", axis=0))
    return typed(nodes, {"w": W, "first": 0, "zero": np.float32(0), "origin": [0]})


def shape_arithmetic():
    """As PyTorch writes x.expand(2, -1, -1)[:, :int(n * 0.5) + 1].reshape(numel)."""
    nodes = [
        node("Shape", "x", "n", end=1),
        node("Concat", "two n unset", "target", axis=0),
        node("Equal", "target unset", "keep"),
        node("Where", "keep one target", "shape"),
        node("Expand", "x shape", "wide"),
        node("Cast", "n", "real", to=FLOAT),
        node("Mul", "real half", "scaled"),
        node("Floor", "scaled", "whole"),
        node("Cast", "whole", "most", to=INT),
        node("Add", "most one", "stop"),
        node("Slice", "wide origin stop one", "part"),
        node("Shape", "part", "sizes"),
        node("ReduceProd", "sizes", "count"),
        node("Reshape", "part count"),
    ]
    stored = {"two": [2], "unset": [-1], "one": [1], "origin": [0], "half": np.float32(0.5)}
    return typed(nodes, stored)


def sequences():
    nodes = [
        node("SplitToSequence", "x two", "parts", axis=1),
        node("SequenceAt", "parts end", "tail"),
        node("SequenceConstruct", "tail x", "pair"),
        node("Identity", "pair", "same"),
        node("SequenceAt", "same first"),
    ]
    return typed(nodes, {"two": 2, "end": -1, "first": 0})


def examples():
    by_size = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "n"),
        node("Equal", "n two", "c"),
    ]
    by_data = [node("ReduceSum", "x", "total", keepdims=0), node("Greater", "total zero", "c")]
    others = recurrence, until_small, functions, counted_slices, shape_arithmetic, sequences
    branches = {"if_size": branch(by_size), "if_data": branch(by_data)}
    return branches | {make.__name__: make() for make in others}


def with_stored_inputs(proto, arrays):
    """A copy in which every input but the first is an initializer."""
    copy = ModelProto.FromString(proto.SerializeToString())
    for value, array in list(zip(copy.graph.input, arrays, strict=False))[1:]:
        if isinstance(array, np.ndarray | np.generic):
            copy.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    return copy
