"""What `faltung run` prints and writes."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

LABELS = ["tabby, tabby cat", "crème brûlée", "dog"]


@pytest.mark.parametrize(
    "flags", [[], ["--device", "reference"], ["--threads", 1, "--math", "strict"]]
)
def test_agrees_with_onnx_runtime(cli, models, rng, flags):
    model = models.classifier()
    x = rng.standard_normal((2, 3, 32, 32), np.float32)
    np.save("x.npy", x)
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    assert_allclose(cli.output(model, "x.npy", *flags), expected, atol=1e-4)


def test_summarises_each_output(cli, models):
    np.save("x.npy", [-2, np.nan, 0.5, np.inf, *range(8)])
    model = models.identity([12])
    assert cli.text("run", model, "x.npy").splitlines() == [
        "y: float32[12]",
        "  -2 nan 0.5 inf 0 1 2 3 4 5 ...",
        "  min -2, max 7, mean 2.65",
        "  NaN or infinite: 2 of 12",
    ]
    assert cli.json("run", model, "x.npy")["results"][0]["outputs"] == [
        {
            "name": "y",
            "dtype": "float32",
            "shape": [12],
            "first": [-2, "nan", 0.5, "inf", 0, 1, 2, 3, 4, 5],
            "non_finite": 2,
            "min": -2,
            "max": 7,
            "mean": pytest.approx(2.65),
        }
    ]


def top(cli, *words):
    return cli.json("run", *words)["results"][0]["outputs"][0]["top"]


@pytest.mark.parametrize("shape", [(20,), (3, 20), (2, 20, 1, 1), (1, 1, 1, 20)])
def test_ranks_the_classes_of_each_row(cli, models, rng, shape):
    x = rng.standard_normal(shape, np.float32)
    np.save("x.npy", x)
    rankings = top(cli, models.identity(shape), "x.npy", "--top", 4)
    for ranking, row in zip(rankings, x.reshape(-1, 20), strict=True):
        best = np.argsort(-row)[:4]
        assert [entry["class"] for entry in ranking] == list(best)
        assert [entry["score"] for entry in ranking] == list(row[best])
        softmax = np.exp(row) / np.exp(row).sum()
        assert_allclose([entry["softmax"] for entry in ranking], softmax[best], rtol=1e-5)


def test_ranks_probabilities_ties_and_nan(cli, models):
    np.save("x.npy", [[0.25, 0.5, 0.25], [3, 1, np.nan]])
    plain, broken = top(cli, models.identity([2, 3]), "x.npy", "--top", 99)
    assert plain == [{"class": c, "score": s} for c, s in [(1, 0.5), (0, 0.25), (2, 0.25)]]
    assert [entry["class"] for entry in broken] == [2, 0, 1]


def test_logits_from_0_to_1_still_get_their_softmax(cli, models):
    np.save("x.npy", np.zeros((1, 3, 32, 32)))
    (ranking,) = top(cli, models.classifier(), "x.npy", "--top", 1)
    assert ranking == [{"class": 0, "score": 0, "softmax": 0.1}]


def test_refuses_to_rank_a_map(cli, models):
    np.save("x.npy", np.ones((1, 3, 4, 4)))
    words = ["run", models.identity([1, 3, 4, 4]), "x.npy", "--top", 2]
    cli.refuses(words, "model.onnx", "[1,3,4,4]", "no rows of class scores")


@pytest.mark.parametrize(
    ("start", "between", "end"),
    [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\r", "\r"), ("\n", " \t\n", "\n\n \n")],
)
def test_reads_labels_as_they_are_saved(cli, models, start, between, end):
    Path("labels.txt").write_bytes((start + between.join(LABELS) + end).encode())
    np.save("x.npy", np.log([[5, 12, 3]]))
    assert cli.text("run", models.identity([1, 3]), "x.npy", "--labels", "labels.txt") == (
        "y: float32[1,3]\n"
        "   class       score  softmax  label\n"
        "       1     2.48491   60.00%  crème brûlée\n"
        "       0     1.60944   25.00%  tabby, tabby cat\n"
        "       2     1.09861   15.00%  dog\n"
    )


def labels_read(cli, models, content):
    Path("labels.txt").write_text(content)
    np.save("x.npy", [[3, 2, 1]])
    result = cli.json("run", models.identity([1, 3]), "x.npy", "--labels", "labels.txt")
    return [each["label"] for each in result["results"][0]["outputs"][0]["top"][0]]


@pytest.mark.parametrize(
    "content",
    [
        "1: cat\n0: dog\n2: sea lion",
        "2 sea lion\r\n0 dog\r\n1 cat\r\n",
        "0  dog\n1  cat\n2  sea lion",
        "01\tcat\n00\tdog\n02\tsea lion",
        'index,name\n2,"sea lion"\n0,dog\n1,cat',
        "names:\n  1: cat\n  0: dog\n  2: 'sea lion'",
        "2. cat\n1. dog\n3. sea lion",
        '"1","cat"\n"0","dog"\n"2","sea lion"',
        "1|cat\n0|dog\n2|sea lion",
        "1 - cat\n0 - dog\n2 - sea lion",
        "cat,1\ndog,0\nsea lion,2",
        "cat 1\ndog 0\nsea lion 2",
        "{1: 'cat',\n 0: 'dog',\n 2: 'sea lion'}",
        '{\n  "2": "sea lion",\n  "0": "dog",\n  "1": "cat"\n}',
        '{"cat": 1, "dog": 0, "sea lion": 2}',
        '[\n"dog",\n"cat",\n"sea lion"\n]',
    ],
)
def test_labels_go_by_their_indices(cli, models, content):
    assert labels_read(cli, models, content) == ["dog", "cat", "sea lion"]


@pytest.mark.parametrize(
    "names",
    [
        ["2", "0", "1"],
        ["50 km/h", "20 zone", "30 limit"],
        ["0 stars", "1 star", "2 stars"],
        ["class 1", "class 0", "class 2"],
        ["4:3", "16:9", "1:1"],
        ["[unknown]", "a", "[end]"],
    ],
)
def test_numbers_that_are_part_of_the_labels_stay(cli, models, names):
    assert labels_read(cli, models, "\n".join(names)) == names


def test_refuses_wrong_labels(cli, models):
    np.save("x.npy", np.ones((1, 3)))
    words = ["run", models.identity([1, 3]), "x.npy", "--labels", "labels.txt"]
    cli.refuses(words, "labels.txt", "No such file")
    for content, causes in [
        (b"background\na\nb\nc\n", ["4 labels", "3 classes"]),
        (b"\n", ["no labels"]),
        (b"0: a\n1: b\n3: c", ["2 is missing"]),
        (b"1:a\n0:a\n3:4x4", ["2 is missing"]),
        (b"0: a\n1: b\n1: c", ["1 is there twice"]),
        (b"2 b\n1 a\n3 c", ["may be indices"]),
        (b'{"0": ["n1", "a"], "1": ["n2", "b"], "2": ["n3", "c"]}', ["one name for each index"]),
        ("\n".join(LABELS).encode("latin-1"), ["label 2", "UTF-8"]),
        ("\n".join(LABELS).encode("utf-16"), ["UTF-8"]),
    ]:
        Path("labels.txt").write_bytes(content)
        cli.refuses(words, "labels.txt", *causes)


def test_files_of_one_name_keep_their_folders(cli, models):
    folders = [f"{group}/{i}" for group in "ab" for i in range(50)]
    for i, folder in enumerate(folders):
        Path("many", folder).mkdir(parents=True)
        np.save(f"many/{folder}/img.npy", [-i])
    cli.text(
        "run", models.identity([1]), *(f"many/{each}/img.npy" for each in folders), "-o", "out"
    )
    for i, folder in enumerate(folders):
        assert np.load(f"out/{folder.replace('/', '_')}_img.y.npy") == [-i]


def test_gives_each_output_a_safe_file_of_its_own(cli, models):
    names = ["a/b", "a_b", "A_B", "../up", "/fc/Gemm:0", "é" * 300]
    nodes = [helper.make_node("Add", ["x", f"w{i}"], [name]) for i, name in enumerate(names)]
    weights = {f"w{i}": np.float32([i]) for i in range(len(names))}
    model = models.save(nodes, {"x": [1]}, {name: [1] for name in names}, weights)
    np.save("x.npy", [-7])
    outputs = cli.json("run", model, "x.npy", "-o", "new/folder")["results"][0]["outputs"]
    stems = ["a_b-2", "a_b", "A_B-3", "_.._up", "_fc_Gemm_0", "é" * 100]
    assert [output["file"] for output in outputs] == [f"new/folder/{stem}.npy" for stem in stems]
    assert [np.load(output["file"]).item() for output in outputs] == list(range(-7, -1))


def test_runs_on_each_file_and_outlasts_a_bad_one(cli, models, rng):
    Path("other").mkdir()
    files = ["x.npy", "gone.npy", "other/x.npy"]
    first, last = rng.standard_normal(3, np.float32), rng.standard_normal(5, np.float32)
    np.save(files[0], first)
    np.save(files[2], last)
    model = models.identity(["n"])
    assert cli.text("run", model, *files[::2]).count("x.npy <==") == 2

    result = cli.run("run", model, *files, "-o", "out", "--json")
    assert result.returncode == 2
    assert result.stderr.startswith("faltung: gone.npy: cannot read it")
    results = json.loads(result.stdout)["results"]
    assert [entry["files"] for entry in results] == [[file] for file in files]
    assert ["error" in entry for entry in results] == [False, True, False]
    assert_array_equal(np.load("out/x.y.npy"), first)
    assert_array_equal(np.load("out/other_x.y.npy"), last)


def test_reports_what_it_cannot_write(cli, models):
    np.save("y.npy", [1.0, 2.0])
    words = ["run", models.identity([2]), "y.npy"]
    cli.refuses([*words, "-o", "."], "y.npy", "overwrite")
    assert np.load("y.npy").dtype == np.float64
    cli.refuses([*words, "-o", "model.onnx"], "model.onnx", "cannot make this directory")
    Path("full").mkdir()
    Path("full/y.npy").symlink_to("/dev/full")
    cli.refuses([*words, "-o", "full"], "full/y.npy", "No space left")
    with Path("/dev/full").open("w") as full:
        result = cli.run(*words, stdout=full)
    assert result.returncode == 2
    assert "No space left" in result.stderr
