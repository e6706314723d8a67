"""Files as they are really stored, and files that are damaged."""

import re
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_same, model, node, single

import faltung as ft

WEIGHTS = np.float32([1, -2, 3, -4])


def assert_refused(path, cause):
    with pytest.raises(ft.ModelError, match=f"^{re.escape(str(path))}: .*{cause}"):
        ft.load(path)


def test_files_that_are_no_models(tmp_path):
    path = tmp_path / "model.onnx"
    assert_refused(path, "No such file")
    assert_refused(tmp_path, "is a folder")
    path.write_bytes(b"")
    assert_refused(path, "is empty")
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0a1b\nsize 46\n")
    assert_refused(path, "Git LFS pointer")
    path.write_text("<!DOCTYPE html>")
    assert_refused(path, "not an ONNX model")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", "")
    assert_refused(path, "PyTorch checkpoint")


def test_truncation_at_every_length(tmp_path):
    whole = single("Add", WEIGHTS, WEIGHTS).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert_refused(tmp_path / "cut.onnx", "truncated")


def test_unsupported_operators_are_listed_together(load):
    nodes = [
        node("Dot", "x", "a", name="first"),
        node("Dot", "a", "b", name="second"),
        node("FusedOther", "b", "c", domain="com.microsoft"),
        node("Block", "c", "d", domain="local"),
        node("Gelu", "d"),
    ]
    proto = model(nodes, {"x": (2, 2)}, {"text": np.array(["a"])}, opset=17)
    proto.opset_import.extend(helper.make_opsetid(name, 1) for name in ["com.microsoft", "local"])
    with pytest.raises(ft.ModelError) as error:
        load(proto)
    assert str(error.value).splitlines()[1:] == [
        '  Block (domain local, opset 1) in node "d"',
        '  Dot (domain ai.onnx, opset 17) in nodes "first", "second"',
        '  FusedOther (domain com.microsoft, opset 1) in node "c"',
        '  Gelu (domain ai.onnx, opset 17, supported at opsets 20 to 29) in node "y"',
    ]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Add", "x b", "a"), node("Neg", "a", "b"), node("Neg", "b")], '"a" -> "b" -> "a"'),
        ([node("Add", "x y")], 'cycle: "y" -> "y"'),
        ([node("Add", "x z")], 'node "y" reads "z", which nothing defines'),
        ([node("Neg", "x"), node("Abs", "x")], '"y" is defined twice'),
        ([node("Neg", "x", "z")], 'nothing computes the output "y"'),
        ([node("Neg", "x", "z y")], r'output 1 \("y"\) is not supported'),
    ],
)
def test_faulty_graphs(nodes, cause, load):
    with pytest.raises(ft.ModelError, match=cause):
        load(model(nodes, {"x": (1, 1, 2)}))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?"])
def test_every_element_type_in_both_encodings(dtype, raw, run):
    values = np.array([[0, 1, -3], [100, -128, 7]]).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("t", kind, (2, 3), values.tobytes() if raw else values, raw=raw)
    assert_same(run(model([node("Constant", "", value=tensor)], {})), values)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [4], "raw_data": bytes(15)}, r"has 15 bytes, but float32\[4\] needs 16"),
        ({"dims": [4], "float_data": [1]}, "1 elements do not make"),
        ({"dims": [-1, -4], "raw_data": bytes(16)}, "cannot have the shape"),
        ({"dims": [2**62, 2**62], "raw_data": b""}, "too large"),
    ],
)
def test_tensors_that_do_not_match_their_shapes(fields, cause, load):
    proto = model([node("Add", "x b")], {"x": WEIGHTS})
    proto.graph.initializer.append(TensorProto(name="b", data_type=TensorProto.FLOAT, **fields))
    with pytest.raises(ft.ModelError, match=f'tensor "b": .*{cause}'):
        load(proto)


def save_external(path, **entries):
    proto = model([node("Add", "x b")], {"x": WEIGHTS})
    tensor = proto.graph.initializer.add(name="b", data_type=TensorProto.FLOAT, dims=[4])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_as_onnx_writes_it(tmp_path, monkeypatch):
    proto = single("Sum", WEIGHTS, WEIGHTS, 2 * WEIGHTS)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert_same(ft.load("m.onnx").parameters["s1"].value, 2 * WEIGHTS)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs" / "0a", location="m.data", offset=3)
    (tmp_path / "blobs" / "1b").write_bytes(b"odd" + WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "m.onnx").symlink_to("../blobs/0a")
    (tmp_path / "snapshot" / "m.data").symlink_to("../blobs/1b")
    assert_same(ft.load(tmp_path / "snapshot" / "m.onnx").parameters["b"].value, WEIGHTS)


def test_external_data_stays_in_its_folder_and_its_file(tmp_path):
    path = save_external(tmp_path / "model" / "m.onnx")
    for file in tmp_path / "model.data", path.with_name("inside"):
        file.write_bytes(WEIGHTS.tobytes())
    path.with_name("link").symlink_to(tmp_path / "model.data")
    path.with_name("up").symlink_to(tmp_path)
    for location in "../model.data", tmp_path / "model.data", "link", "up/model.data":
        assert_refused(save_external(path, location=location), "outside the model's folder")
    assert_refused(save_external(path), "no location")
    assert_refused(save_external(path, location="absent"), "absent: No such file")
    assert_refused(save_external(path, location="inside", offset=1), "past the end")
    assert_refused(save_external(path, location="inside", offset=2**63 - 1), "past the end")
    assert_refused(save_external(path, location="inside", offset=-1), "not a number of bytes")
    assert_refused(save_external(path, location="inside", length=12), "has 12 bytes")
