"""Files that ask for too much, and the memory that a model keeps."""

import os
import re
import struct
import subprocess
import sys
import zlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import assert_same, model, node, single
from onnx_structures import BOOL, FLOAT, INT, call, examples, function, subgraph, typed

import faltung as ft

X = np.float32([1, -2])


def loop(nodes, condition="_"):
    body = subgraph(nodes, {"i": INT, "go": BOOL, "h": FLOAT}, {"go": BOOL, "y": FLOAT})
    return node("Loop", f"trips {condition} x", body=body)


def doubling_functions():
    functions = [function("F0", "a", "y", [node("Neg", "a")])]
    for i in range(40):
        body = [call(f"F{i}", "a", "b"), call(f"F{i}", "b")]
        functions.append(function(f"F{i + 1}", "a", "y", body))
    return typed([call("F40", "x")], functions=functions)


def nested_functions():
    functions = [function(f"F{i}", "a", "y", [call(f"F{i + 1}", "a")]) for i in range(100)]
    return typed([call("F0", "x")], functions=functions)


def field(number, body):
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


def nested_subgraphs():
    graph, is_graph = b"", onnx.AttributeProto(type="GRAPH").SerializeToString()
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph) + is_graph))
    return field(7, graph) + field(8, b"")


def many_fields(number):
    """Nodes with a thousand inputs or attributes each."""
    names = b"".join(field(number, field(1, b"%d" % i)) for i in range(1000))
    return field(7, field(1, names) * 10_001) + field(8, b"")


def long_names():
    body = [node("Neg", "a", "b" * 10**6), node("Neg", "b" * 10**6)]
    calls = [call("F", f"v{i}" if i else "x", f"v{i + 1}") for i in range(300)]
    return typed([*calls, node("Neg", "v300")], functions=[function("F", "a", "y", body)])


def sparse(*sizes):
    proto = model([node("Sum", " ".join(f"s{i}" for i in range(len(sizes))))], {})
    for i, size in enumerate(sizes):
        values = onnx.numpy_helper.from_array(np.float32([1]), f"s{i}")
        indices = onnx.numpy_helper.from_array(np.int64([0]))
        proto.graph.sparse_initializer.add(values=values, indices=indices, dims=[size])
    return proto


def copied_sequences():
    insert = node("SequenceInsert", "long x", "longer")
    body = [insert, node("SequenceAt", "longer one", "y")]
    nodes = [node("Tile", "x many", "rows"), node("SplitToSequence", "rows", "long")]
    stored = {"trips": 12, "one": 1, "many": [9000]}
    return typed([*nodes, loop([loop([loop([loop(body)])])])], stored, {"x": (1,)})


def refusal_in_a_gigabyte(statement):
    """`pytest -s` shows how long each refusal takes."""
    code = f"""
import resource, time, numpy as np, faltung as ft
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
x, start = ft.input("x", (1, 1, "n")), time.monotonic()
try:
    {statement}
except ft.Error as error:
    print(f"{{time.monotonic() - start:.2f}} s: {{error}}")
"""
    # NumPy's threads would each reserve address space.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    print(output[:7], output[7:].strip()[-80:])
    return output


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: single("Neg", (1,) * 33), "33 axes, but the limit is 32"),
        (lambda: single("Reshape", X, [2] + [1] * 40), "41 axes"),
        (lambda: single("Unsqueeze", X, np.arange(5000)), "axes, but the limit"),
        (lambda: single("Unsqueeze", X, np.arange(10001)), "too long for a list of sizes"),
        (lambda: single("Expand", X, [2**34, 2]), "too large: the limit is"),
        (lambda: single("Expand", X, [0, 2**40, 2]), "too large: the limit is"),
        (lambda: single("SplitToSequence", (10**6,)), "more than 10000"),
        (lambda: single("DFT", (1, 2**24 + 1, 1)), "to 16777216 points"),
        (lambda: model([node("Neg", "x")] * 250_001, {"x": X}), "more than 250000 nodes"),
        (lambda: many_fields(1), "more than 10000000 fields"),
        (lambda: many_fields(5), "more than 10000000 fields"),
        (doubling_functions, "to inline|are inlined"),
        (long_names, "to inline"),
        (nested_functions, "nest more than 64 deep"),
        (nested_subgraphs, "nest more than 64 deep"),
        (lambda: sparse(2**33), "more than 2147483648 bytes when dense"),
        (lambda: sparse(*[2**26] * 9), "more than 2147483648 bytes when dense"),
        (lambda: typed([loop([node("Neg", "h")])], {"trips": 2**62}), "more than 268435456 times"),
        (
            lambda: typed([loop([node("Neg", "h")], "true")], {"trips": 2**62, "true": True}),
            "more than 268435456 times",
        ),
        (lambda: typed([loop([node("RandomNormalLike", "h")])], {"trips": 10001}), "10000 times"),
        (
            lambda: typed([loop([loop([node("RandomNormalLike", "h")])])], {"trips": 9000}),
            "unroll to more than",
        ),
        (copied_sequences, "unroll to more than 250000"),
    ],
)
def test_limits_of_a_model(make, cause, tmp_path):
    made, path = make(), tmp_path / "m.onnx"
    path.write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
    assert re.search(cause, refusal_in_a_gigabyte(f"ft.load({str(path)!r})"))


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("ft.zeros((2**28, 2**29))", "too large to address"),
        ("ft.max_pool(x, 1, stride=2**31 + 1)", r"from 1 to 2\^31"),
        ("ft.function([x], x, threads=1025)", "from 1 to 1024"),
        ("n = x.shape[2]; [n := n // 3 + x.shape[2] for _ in range(2000)]", "formula is too long"),
        ("n = 1; [n := n * (ft.Size(f'n{i}') + 1) for i in range(40)]", "formula is too long"),
        ("ft.function([], ft.ones((2**20, 2**20)))()", "out of memory"),
    ],
)
def test_limits_of_a_graph(statement, cause):
    assert re.search(cause, refusal_in_a_gigabyte(statement))


def png_of(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(99)))


def npy_of(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def safetensors_of(header):
    return struct.pack("<Q", len(header)) + header


@pytest.mark.parametrize(
    ("reader", "make"),
    [
        ("load_image", lambda: png_of(10**5)),
        ("load_image", lambda: png_of(2**30)),
        (
            "load_image",
            lambda: b"GIF89a\xff\xff\xff\xff\x80\0\0rgbRGB,\0\0\0\0\1\0\1\0\0\2\2D\1\0;",
        ),
        ("load_image", lambda: b"P6 100000 100000 255 abc"),
        ("load_npy", lambda: npy_of((10**6, 10**6))),
        ("load_npy", lambda: npy_of("(" * 10**6)),
        ("load_safetensors", lambda: safetensors_of(b'{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}")),
        ("load_safetensors", lambda: safetensors_of(b'{"a":' + b"[" * 5 * 10**7)),
        ("load_safetensors", lambda: safetensors_of(b'{"a":[' + b"{}," * 3 * 10**7 + b"0]}")),
        ("load_safetensors", lambda: safetensors_of(b"{" + b" " * 10**8 + b"}")),
    ],
)
def test_limits_of_other_files(reader, make, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(make())
    assert f"{path}: " in refusal_in_a_gigabyte(f"ft.{reader}({str(path)!r})")


@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_formulas_over_sizes_stay_small(op, run):
    nodes = [node("Shape", "x", "a0"), node("Shape", "x", "b0")]
    for i in range(60):
        for v in "ab":
            other = f"{v}{i}" if op == "Mul" else "three"
            nodes += [
                node("Sub", f"{v}{i} one", f"t{v}{i}"),
                node(op, f"t{v}{i} {other}", f"{v}{i + 1}"),
            ]
    nodes += [node("Sub", "a60 b60", "zero"), node("ConstantOfShape", "zero")]
    assert run(typed(nodes, {"one": [1], "three": [3]}, {"x": ("n",)}), X).shape == (0,)


@pytest.mark.parametrize(
    ("index", "dims", "cause"),
    [(2, [2], "index 2 is out of range"), (0, [2**33], "more than 2147483648 bytes when dense")],
)
def test_faulty_sparse_tensors(index, dims, cause, load):
    proto = model([node("Add", "x thin")], {"x": X})
    values = onnx.numpy_helper.from_array(np.float32([1]), "thin")
    indices = onnx.numpy_helper.from_array(np.int64([index]))
    proto.graph.sparse_initializer.add(values=values, indices=indices, dims=dims)
    with pytest.raises(ft.ModelError, match=f'"thin".*{cause}'):
        load(proto)


def test_names_reach_dot_as_text(load):
    name = 'a"];\nb [label="\\'
    m = load(model([node("Neg", "x", name=name)], {"x": (name,)}))
    lines = ft.to_dot(m(ft.input("x", m.inputs[0].shape))).splitlines()
    for line in lines[2:-1]:
        assert line.startswith("  n")
        assert line.replace("\\\\", "").replace('\\"', "").count('"') in (0, 2)


def external(name, count, offset):
    tensor = TensorProto(name=name, data_type=TensorProto.UINT8, dims=[count])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="data")
    tensor.external_data.add(key="offset", value=str(offset))
    return tensor


def test_external_data_is_not_multiplied(load, tmp_path):
    (tmp_path / "data").write_bytes(bytes(100))
    names = [f"t{i}" for i in range(20)]
    proto = model([node("Concat", " ".join(names), axis=0)], {})
    proto.graph.initializer.extend(external(name, 100, 0) for name in names)
    with pytest.raises(ft.ModelError, match="more than 8 times over"):
        load(proto)
    with pytest.raises(ft.ModelError, match="loaded by path"):
        ft.load_bytes(proto.SerializeToString())


@pytest.mark.parametrize("is_large", [False, True])
def test_external_data_beyond_4_gb(is_large, load, tmp_path, request):
    if is_large and not request.config.getoption("--full"):
        pytest.skip("a tensor of 2 GB needs --full")
    offset, count = 2**32 + 1, 2**31 + 5 if is_large else 2**20
    with (tmp_path / "data").open("wb") as sparse:
        for position, byte in (offset, b"\7"), (offset + count - 1, b"\11"):
            sparse.seek(position)
            sparse.write(byte)
    proto = model([node("Gather", "t x")], {"x": np.int64([0, 0, 0])})
    proto.graph.initializer.append(external("t", count, offset))
    assert_same(load(proto).compile()([0, 1, count - 1])[0], np.uint8([7, 0, 9]))


@pytest.mark.parametrize("folder", [".", "absent"])
@pytest.mark.parametrize("external_data", [False, True])
def test_a_loaded_model_needs_no_file(external_data, folder, tmp_path, rng, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / folder))
    x, w = rng.standard_normal((2, 400, 400), np.float32) / 4
    path = tmp_path / "m.onnx"
    onnx.save(single("MatMul", x, w), path, save_as_external_data=external_data)
    m = ft.load(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"overwritten in place")
    assert_same(m.compile()(x)[0], x @ w)
    m.save(path)
    assert_same(ft.load(path).parameters["s0"].value, w)


def test_a_model_from_a_pipe():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(single("Add", X, X).SerializeToString())
    assert_same(ft.load(f"/dev/fd/{reader}").compile()(X)[0], 2 * X)
    os.close(reader)


GROWTH = """
import sys, numpy as np, faltung as ft
f = ft.load(sys.argv[1]).compile(threads=1)
rng = np.random.default_rng(0)
def shape(i):
    return (1, 8, 16 + i // 32, 16 + i % 32) if sys.argv[1] == "conv" else (i + 1, 3)
for part in np.split(rng.permutation(1000), 2):
    for i in part:
        f(rng.standard_normal(shape(i)))
    print(next(line.split()[1] for line in open("/proc/self/status") if "RssAnon" in line))
"""


@pytest.mark.parametrize("name", ["conv", "stages"])
def test_memory_levels_off_over_a_thousand_sizes(name, tmp_path, rng):
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("Conv", "r w")]
    w = rng.standard_normal((8, 8, 3, 3), np.float32)
    convolutions = model(nodes, {"x": (1, 8, "h", "w")}, {"w": w})
    onnx.save(convolutions if name == "conv" else examples()["counted_slices"], tmp_path / name)
    output = subprocess.check_output([sys.executable, "-c", GROWTH, name], cwd=tmp_path)
    half, whole = map(int, output.split())
    assert whole - half < 2048, "kB"
