"""Every version, attribute and type in ONNX's schemas is implemented, or is a named exception.

The examples come from the onnx package's node cases, and are rewritten for each version.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import NODE_CASES, data_sets
from onnx_models import node

import faltung as ft
from faltung import backend

TEXT_OPERATORS = {
    "RegexFullMatch",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
}
REFUSED_TYPES = "string|complex"
REFUSED_ATTRIBUTES = {("TfIdfVectorizer", "pool_strings")}
# Pairs of an operator and a pattern of its types.
REFUSED_PAIRS = {"BitCast": "float[468]e|u?int[24]$"}
OLDEST_OPSET = 6


def versions():
    found = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            found[schema.name].append(schema)
    for schemas in found.values():
        schemas.sort(key=lambda schema: schema.since_version)
        while len(schemas) > 1 and schemas[1].since_version <= OLDEST_OPSET:
            del schemas[0]
    return dict(sorted(found.items()))


def examples():
    """For each operator, its nodes, each with its opset and its inputs' values."""
    x = np.random.default_rng(0).standard_normal((1, 2, 3, 4), np.float32)
    pair, lengths = [x, x], np.int32([2, 1, 2])
    codes, one, zero = np.ones(x.shape, np.uint8), np.float32(1), np.uint8(0)
    found = defaultdict(list)
    own = [
        (node("ConcatFromSequence", "a", axis=0), [pair]),
        (node("DepthToSpace", "a", blocksize=1), [x]),
        (node("DFT", "a b"), [x[..., :2], np.int64(4)]),
        (
            node("GRU", "a b c _ d"),
            [x[0], np.ones((1, 3, 4), "f"), np.ones((1, 3, 1), "f"), None, lengths],
        ),
        (
            node("RNN", "a b c _ d"),
            [x[0], np.ones((1, 1, 4), "f"), np.ones((1, 1, 1), "f"), None, lengths],
        ),
        (
            node("QLinearConv", "a b c a b c b c d"),
            [codes, one, zero, codes, one, zero, one, zero, np.int32([1])],
        ),
        (node("RoiAlign", "a b c"), [x, np.float32([[0, 0, 2, 2]]), np.int64([0])]),
        (node("MaxRoiPool", "a b", pooled_shape=[2, 2]), [x, np.float32([[0, 0, 0, 2, 2]])]),
        (node("Multinomial", "a"), [x[0, 0]]),
        (node("Optional", "a"), [x]),
        (node("RandomNormal", "", shape=[2]), []),
        (node("RandomNormalLike", "a", dtype=TensorProto.FLOAT), [x]),
        (node("RandomUniform", "", shape=[2]), []),
        (node("RandomUniformLike", "a", dtype=TensorProto.FLOAT), [x]),
        (node("SequenceAt", "a b"), [pair, np.int64(1)]),
        (node("SequenceConstruct", "a b"), pair),
        (node("SequenceEmpty", ""), []),
        (node("SequenceErase", "a b"), [pair, np.int64(1)]),
        (node("SequenceLength", "a"), [pair]),
    ]
    for each, inputs in own:
        found[each.op_type].append((each, 29, dict(zip(each.input, inputs, strict=True))))
    old = node("Upsample", "a", height_scale=2.0, width_scale=2.0)
    found["Upsample"].append((old, 6, {"a": x}))
    found["Resize"].append((node("Resize", "a b"), 10, {"a": x, "b": np.float32([1, 1, 2, 2])}))
    i, going, state, again = map(helper.make_empty_tensor_value_info, ["i", "going", "s", "again"])
    body = helper.make_graph([node("Not", "going", "again")], "", [i, going, state], [again, state])
    found["Loop"].append((node("Loop", "a _ b", body=body), 6, {"a": np.int64(2), "b": x}))
    old = node("GroupNormalization", "a b b", num_groups=1)
    found["GroupNormalization"].append((old, 18, {"a": x, "b": np.float32([2])}))
    for case in NODE_CASES.values():
        graph = case.model.graph
        if len(graph.node) == 1 and not graph.node[0].domain:
            values = dict(zip((x.name for x in graph.input), data_sets(case)[0][0], strict=True))
            values |= {each.name: numpy_helper.to_array(each) for each in graph.initializer}
            opset = next(each.version for each in case.model.opset_import if not each.domain)
            found[graph.node[0].op_type].append((graph.node[0], opset, values))
    return found


SCHEMAS = versions()
EXAMPLES = examples()


def formal(parameters, i):
    return parameters[min(i, len(parameters) - 1)]


def rewritten(example, schema):
    """The inputs and attributes for another version, or None if that lacks one of them."""
    source, opset, values = example
    own = onnx.defs.get_schema(source.op_type, opset)
    attributes = {each.name: helper.get_attribute_value(each) for each in source.attribute}
    inputs = []
    for i, name in enumerate(source.input):
        role, value = formal(own.inputs, i).name, values.get(name)
        if value is not None and not isinstance(value, list):
            value = np.asarray(value)
        moved = {"K": "k", "constant_value": "value"}.get(role, role)
        if value is not None and moved in schema.attributes:
            is_list = schema.attributes[moved].type.name.endswith("S")
            attributes[moved] = value.ravel().tolist() if is_list else value.item()
        elif value is not None or i < schema.max_input:
            inputs.append(value)
    required = {name for name, each in schema.attributes.items() if each.required}
    if (
        not required <= attributes.keys() <= schema.attributes.keys()
        or not schema.min_input <= len(inputs) <= schema.max_input
        or len(source.output) > schema.max_output
    ):
        return None
    return inputs, attributes, len(source.output)


def run(schema, inputs, attributes, outputs):
    def declared(name, x):
        first = [*x, np.float32(0)][0] if isinstance(x, list) else x
        kind = helper.np_dtype_to_tensor_dtype(first.dtype)
        if isinstance(x, list):
            return helper.make_tensor_sequence_value_info(name, kind, None)
        return helper.make_tensor_value_info(name, kind, x.shape)

    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    main = helper.make_node(schema.name, names, results)
    for name, value in attributes.items():
        kind = int(schema.attributes[name].type)
        main.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    # Declared like this, an output may be a tensor, a sequence or nothing.
    anything = [helper.make_tensor_sequence_value_info(y, TensorProto.FLOAT, None) for y in results]
    graph = helper.make_graph([main], "", [declared(*each) for each in given.items()], anything)
    opset = helper.make_opsetid("", max(schema.since_version, OLDEST_OPSET))
    model = ft.load_bytes(helper.make_model(graph, opset_imports=[opset]).SerializeToString())
    wide = [
        [each.astype(x.dtype) for each in value]
        if isinstance(value, list)
        else value.astype(x.dtype)
        for value, x in zip(given.values(), model.inputs, strict=True)
    ]
    return model.compile(threads=1)(*wide)


def runs_any(schema, candidates):
    """None if one of the candidates runs, and otherwise the last error."""
    problem = "no example"
    for candidate in candidates:
        try:
            run(schema, *candidate)
        except ft.Error as error:
            problem = str(error)
        else:
            return None
    return problem


# Values for the attributes that have no default and that no case gives.
SAMPLES = {
    "activation_alpha": [0.5],
    "activation_beta": [0.5],
    "clip": 1.0,
    "dtype": TensorProto.FLOAT,
    "seed": 1,
    "type": helper.make_tensor_type_proto(TensorProto.FLOAT, None),
}


def with_attribute(schema, name, plain):
    yield from (each for each in plain if name in each[1])
    default = schema.attributes[name].default_value
    values = [helper.get_attribute_value(default)] if default.type else []
    values += [SAMPLES[name]] if name in SAMPLES else []
    values += [0, [0], [1], [1, 1], [0] * 2, [0] * 4, 1.0, ["Tanh"], ["Tanh"] * 2, ["Tanh"] * 3]
    for value in values:
        for inputs, attributes, outputs in plain[:8]:
            try:
                helper.make_attribute(name, value, attr_type=int(schema.attributes[name].type))
            except (TypeError, ValueError, AssertionError):
                break
            yield inputs, attributes | {name: value}, outputs


def with_type(schema, parameter, dtype, plain):
    def cast(x):
        if isinstance(x, list):
            return [cast(each) for each in x]
        with np.errstate(all="ignore"):
            return x.astype(dtype)

    for inputs, attributes, outputs in plain:
        # A sequence's type parameter is tied to that of the tensor that joins it.
        tied = {"S", "T"} if schema.name == "SequenceInsert" and parameter != "I" else {parameter}
        typed = [
            cast(x) if x is not None and formal(schema.inputs, i).type_str in tied else x
            for i, x in enumerate(inputs)
        ]
        if any(new is not old for new, old in zip(typed, inputs, strict=True)):
            yield typed, attributes, outputs


@pytest.mark.parametrize("name", sorted(SCHEMAS.keys() - TEXT_OPERATORS - {"Constant"}))
def test_operator(name):
    problems = {}
    for schema in SCHEMAS[name]:
        if schema.deprecated:
            continue
        plain = list(filter(None, (rewritten(each, schema) for each in EXAMPLES[name])))
        label = f"{name}-{schema.since_version}"
        problems[label] = runs_any(schema, plain)
        for key in (key for key in schema.attributes if (name, key) not in REFUSED_ATTRIBUTES):
            problems[f"{label} {key}"] = runs_any(schema, with_attribute(schema, key, plain))
        # A subgraph's own declarations and constants fix its types.
        if any(each.type.name == "GRAPH" for each in schema.attributes.values()):
            continue
        refused = "|".join(filter(None, [REFUSED_TYPES, REFUSED_PAIRS.get(name)]))
        for constraint in schema.type_constraints:
            if constraint.type_param_str not in {each.type_str for each in schema.inputs}:
                continue
            for kind in {re.findall(r"\w+", each)[-1] for each in constraint.allowed_type_strs}:
                if not re.match(refused, kind):
                    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind.upper()))
                    typed = with_type(schema, constraint.type_param_str, dtype, plain)
                    problems[f"{label} {constraint.type_param_str}={kind}"] = runs_any(
                        schema, typed
                    )
    found = [f"{label}: {problem}" for label, problem in problems.items() if problem]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", sorted(TEXT_OPERATORS))
def test_text_operators_are_refused_by_name(name):
    cases = (case for case in NODE_CASES.values() if case.model.graph.node[0].op_type == name)
    with pytest.raises(ft.ModelError, match=name):
        backend.prepare(next(cases).model)


def test_the_docs_list_the_same_operators():
    text = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    rows = re.search(r"\| Family \| Operators \|\n.*?\n(.*?)\n\n", text, re.DOTALL)[1].splitlines()
    listed = [name for row in rows for name in row.split("|")[2].strip().split(", ")]
    assert sorted(listed) == sorted(SCHEMAS.keys() - TEXT_OPERATORS)
    assert all(name in text for name in TEXT_OPERATORS)
