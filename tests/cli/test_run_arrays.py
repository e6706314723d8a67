"""`faltung run` on .npy files, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

CODES = ["f2", "f4", "f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@pytest.mark.parametrize("code", CODES)
def test_reads_every_type_byte_order_and_layout(cli, models, rng, code):
    model = models.identity([2, 3, 4], "float64")
    values = rng.uniform(0 if code[0] == "u" else -127, 127, (2, 3, 4)) * rng.integers(0, 2, 4)
    for byte_order, layout in ["<C", ">C", "<F", ">F"]:
        x = values.astype(byte_order + code, order=layout)
        np.save("x.npy", x)
        assert_array_equal(cli.output(model, "x.npy"), x.astype("float64"), strict=True)


@pytest.mark.parametrize(
    ("version", "shape"), [((1, 0), ()), ((2, 0), (5,)), ((3, 0), (2, 3)), ((1, 0), (2, 0))]
)
def test_reads_every_version_and_rank(cli, models, rng, version, shape):
    x = rng.standard_normal(shape, np.float32)
    with Path("x.data").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    model = models.identity([f"s{axis}" for axis in range(x.ndim)])
    assert_array_equal(cli.output(model, "x.data"), x, strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([-3.0, 0.0, 2.0**40], "int64"),
        ([2**53 + 1, -(2**63)], "int64"),
        ([-(2**31), 7], "int32"),
        ([-128, 127], "int8"),
        ([0.0, 255.0], "uint8"),
        ([0, 1], "bool"),
        ([0.1, -np.inf, np.nan], "float32"),
        ([0.1, -65504.0], "float16"),
    ],
)
def test_converts_to_the_models_type(cli, models, values, dtype):
    np.save("x.npy", values)
    y = cli.output(models.identity(["n"], dtype), "x.npy")
    assert_array_equal(y, np.array(values).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        (1.5, "int64", "1.5"),
        (np.nan, "int32", "nan"),
        (2.0**63, "int64", "9.22"),
        (np.uint64(2**63), "int64", "9223372036854775808"),
        (256, "uint8", "256"),
        (-1.0, "uint8", "-1"),
        (2, "bool", "value 2"),
        (1e300, "float32", "1e+300"),
        (70000, "float16", "70000"),
        (1j, "float32", "not a real number"),
        ("cat", "float32", "not a real number"),
        (None, "float32", "not a real number"),
        (np.zeros((), [("a", "f4")]), "float32", "records"),
    ],
)
def test_refuses_what_would_be_lost(cli, models, value, dtype, cause):
    np.save("x.npy", np.array([value]))
    cli.refuses(["run", models.identity(["n"], dtype), "x.npy"], "x.npy", cause)


def test_refuses_damaged_files(cli, models):
    words = ["run", models.identity(["n", 3]), "x.npy"]
    cli.refuses(words, "x.npy", "No such file")
    np.save("x.npy", np.ones((2, 3), np.float32))
    whole = Path("x.npy").read_bytes()
    for damaged, cause in [
        (b"", "empty"),
        (b"1,2,3\n", "not a .npy, JPEG or PNG"),
        (whole[:7], "cut short"),
        (whole[:40], "cut short"),
        (whole[:-1], "5 of the 6 elements"),
        (whole.replace(b"NUMPY\1", b"NUMPY\7"), "version 7"),
        (whole.replace(b"shape", b"shade"), "no shape"),
        (whole.replace(b"False", b"Maybe"), "fortran_order"),
        (whole.replace(b"(2, 3)", b"(-2,3)"), "not a tuple of sizes"),
        (whole.replace(b"(2, 3), }" + b" " * 12, b"(2000000000000, 3), }"), "cut short"),
    ]:
        Path("x.npy").write_bytes(damaged)
        cli.refuses(words, "x.npy", cause)
    np.savez("x.npz", np.ones((2, 3)))
    cli.refuses([*words[:2], "x.npz"], "x.npz", "zip archive")
    Path("empty").mkdir()
    cli.refuses([*words[:2], "empty"], "no image or .npy file")
    cli.refuses([*words[:2], "/dev/null"], "not a regular file")


@pytest.mark.parametrize(("shape", "text"), [((2, 4), "[2,4]"), ((3,), "[3]")])
def test_refuses_a_wrong_shape(cli, models, shape, text):
    np.save("x.npy", np.ones(shape))
    cli.refuses(["run", models.identity(["n", 3]), "x.npy"], "x.npy", text, '"x" (float32[n,3])')


def test_matches_files_to_inputs(cli, models, rng):
    model = models.pair()
    a, b = rng.standard_normal((2, 4, 5), np.float32)
    np.save("first one.npy", a)
    np.save("lr=0.1.npy", b)
    np.save("a=copy.npy", a)
    for words in [
        ["first one.npy", "lr=0.1.npy"],
        ["b=lr=0.1.npy", "a=first one.npy"],
        ["lr=0.1.npy", "--threads", 1, "a=first one.npy"],
        ["b=lr=0.1.npy", "a=copy.npy"],
    ]:
        assert_array_equal(cli.output(model, *words), a + np.maximum(b, 0))

    np.save("copy.npy", a[:3])
    for words, causes in [
        (["copy.npy"], ['no file is given for input "b"']),
        (["copy.npy"] * 3, ["one file too many"]),
        (["b=copy.npy"] * 2, ["given twice"]),
        (["c=copy.npy"], ['no input "c"', 'input "a"', 'input "b"']),
        (["a=", "copy.npy"], ["names no file"]),
        (["a=gone.npy", "copy.npy"], ["gone.npy: cannot read"]),
        (["a=copy.npy", "copy.npy"], ["both", "./a=copy.npy"]),
        (["copy.npy", "first one.npy"], ["model.onnx", "copy.npy", "first one.npy", "3", "4"]),
    ]:
        cli.refuses(["run", model, *words], *causes)
