"""faltung.onnxruntime. A test that takes `ort` also runs on ONNX Runtime, its reference."""

import importlib
import multiprocessing
import pickle
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import faltung.onnxruntime as ours

CPU = "CPUExecutionProvider"
MODEL = """
<ir_version: 8, opset_import: ["": 17], producer_name: "maker", model_version: 3,
 doc_string: "about", metadata_props: ["names": "a,b"]>
net (float[batch, 3, ?] x, int64 row, float[1] gain) => (float[batch, 3, ?] y, float[3, ?] picked)
<float[1] gain = {2}, float[3, 1] w = {1, -2, 3}> {
    scaled = Mul (x, gain)
    y = Add (scaled, w)
    picked = Gather (y, row)
}
"""
W = np.float32([[1], [-2], [3]])


@pytest.fixture(params=["onnxruntime", "faltung.onnxruntime"])
def ort(request):
    return importlib.import_module(request.param)


@pytest.fixture
def errors(ort):
    return importlib.import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


@pytest.fixture
def path(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def session(ort, path):
    return ort.InferenceSession(path, providers=[CPU])


@pytest.fixture
def feed(rng):
    return {"x": rng.standard_normal((2, 3, 4), np.float32), "row": np.array(1)}


def test_it_describes_the_model(session):
    def described(values):
        return [(each.name, each.type, each.shape) for each in values]

    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["batch", 3, None]),
        ("row", "tensor(int64)", []),
    ]
    assert described(session.get_outputs())[1] == ("picked", "tensor(float)", [3, None])
    assert described(session.get_overridable_initializers()) == [("gain", "tensor(float)", [1])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.version, meta.description) == ("maker", 3, "about")
    assert (meta.graph_name, meta.custom_metadata_map) == ("net", {"names": "a,b"})


@pytest.mark.parametrize("source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_run(ort, path, source, feed):
    class Subclass(ort.InferenceSession):
        def __init__(self):
            super().__init__(source(path), providers=[(CPU, {})])

    session, expected = Subclass(), 2 * feed["x"] + W
    y, picked = session.run(None, feed)
    assert_allclose(y, expected, atol=1e-6)
    assert_allclose(picked, expected[1], atol=1e-6)
    assert y.flags.writeable and y.flags.c_contiguous
    assert [each.ndim for each in session.run(["picked", "y"], feed)] == [2, 3]
    (y,) = session.run(["y"], feed | {"x": feed["x"].tolist(), "gain": np.float32([-1])})
    assert_allclose(y, W - feed["x"], atol=1e-6)
    (y,) = session.run(["y"], feed | {"x": feed["x"][..., ::-2]})
    assert_allclose(y, expected[..., ::-2], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.zeros((2, 3, 4))}, "Unexpected input data type"),
        ({"row": np.array(1, np.int32)}, "Unexpected input data type"),
        ({"x": np.zeros((3, 4), np.float32)}, "Invalid rank"),
        ({"x": np.zeros((2, 4, 4), np.float32)}, "invalid dimensions"),
        ({"z": np.zeros(1, np.float32)}, "Invalid input name"),
        ({"row": np.array(2)}, "out of"),
    ],
)
def test_bad_inputs(session, errors, feed, change, words):
    with pytest.raises(errors.InvalidArgument, match=words):
        session.run(None, feed | change)


def test_bad_calls(ort, session, errors, feed):
    with pytest.raises(ValueError, match="Required inputs"):
        session.run(None, {"x": feed["x"]})
    with pytest.raises(errors.InvalidArgument, match="Invalid output name"):
        session.run(["z"], feed)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, feed, options)


def test_bad_files(ort, errors, tmp_path):
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"<html>Not found</html>")
    with pytest.raises(errors.InvalidGraph):
        ort.InferenceSession(
            onnx.parser.parse_model(MODEL.replace("Mul", "Mull")).SerializeToString()
        )
    with pytest.raises(TypeError):
        ort.InferenceSession(3)


def test_sizes_of_one_name_may_differ(ort):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] a, float[n] b) => (float[?] y)'
    model = onnx.parser.parse_model(text + "{ y = Concat <axis = 0> (a, b) }")
    feed = {"a": np.float32([1]), "b": np.float32([-2, 3])}
    (y,) = ort.InferenceSession(model.SerializeToString()).run(None, feed)
    assert y.tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("declared", "shape"), [("[?, ?]", ["n", 2]), ("[a, b]", ["a", 2]), ("[]", ["n", 2])]
)
def test_an_outputs_shape_is_inferred(ort, declared, shape):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] x) => (float{declared} y)'
    session = ort.InferenceSession(
        onnx.parser.parse_model(text + "{ y = Neg (x) }").SerializeToString()
    )
    session.get_outputs()[0].shape[0] = 7
    assert session.get_outputs()[0].shape == shape


def test_values(ort, rng):
    x = rng.standard_normal((2, 3), np.float32)
    assert_allclose(np.asarray(ort.OrtValue.ortvalue_from_numpy(x.T)), x.T)
    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], onnx.TensorProto.FLOAT)
    value.update_inplace(x)
    assert value.element_type() == onnx.TensorProto.FLOAT and (value.numpy() == x).all()
    with pytest.raises(RuntimeError):
        value.update_inplace(x[0])


def test_a_provider_that_is_missing_is_named_and_passed_over(ort, path):
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ort.InferenceSession(path, providers=["CoreMLExecutionProvider", CPU])
    assert session.get_providers() == session._providers == [CPU]
    session.set_providers([CPU], [{}])
    assert session.get_provider_options() == {CPU: {}}


def test_options(ort, path, feed):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    weight = ort.OrtValue.ortvalue_from_numpy(replaced := -W)
    options.add_initializer("w", weight)
    with pytest.raises(AttributeError):
        options.misspelt = 1
    session = ort.InferenceSession(path, sess_options=options, providers=[CPU])
    assert session.get_inputs()[0].shape == [2, 3, None]
    assert_allclose(session.run(["y"], feed)[0], 2 * feed["x"] + replaced, atol=1e-6)


def test_what_cannot_be_honoured_is_refused(path):
    with pytest.raises(Exception, match="custom operators"):
        ours.SessionOptions().register_custom_ops_library("libops.so")
    options = ours.SessionOptions()
    options.enable_profiling = True
    with pytest.raises(Exception, match="profile"):
        ours.InferenceSession(path, options)


def test_binding(ort, session, feed):
    binding, y = session.io_binding(), np.empty_like(feed["x"])
    binding.bind_input("x", "cpu", 0, np.float32, y.shape, feed["x"].ctypes.data)
    binding.bind_ortvalue_input("row", ort.OrtValue.ortvalue_from_numpy(feed["row"]))
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("picked")
    session.run_with_iobinding(binding)
    assert_allclose(y, 2 * feed["x"] + W, atol=1e-6)
    assert_allclose(binding.copy_outputs_to_cpu()[1], y[1])
    picked = binding.get_outputs()[1]
    assert (picked.shape(), picked.data_type()) == ([3, 4], "tensor(float)")


def test_threads(ort, path, rng):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, done = ort.InferenceSession(path, options), queue.Queue()
    xs = [rng.standard_normal((1, 3, n % 5 + 1), np.float32) for n in range(40)]
    feeds = [{"x": x, "row": np.array(0)} for x in xs]
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(xs, pool.map(lambda feed: session.run(["y"], feed), feeds), strict=True):
            assert_allclose(y, 2 * x + W, atol=1e-6)
    session.run_async(["y"], feeds[0], lambda *answer: done.put(answer), "mine")
    (y,), data, error = done.get(timeout=60)
    assert (data, error) == ("mine", "")
    assert_allclose(y, 2 * xs[0] + W, atol=1e-6)


class Picklable(ours.InferenceSession):
    """As programs write it, since ONNX Runtime's own class cannot be pickled."""

    def __getstate__(self):
        return self._model_path

    def __setstate__(self, path):
        self.__init__(path)


def test_a_session_survives_a_fork_and_a_pickle(path, feed):
    session = Picklable(path)
    expected = session.run(None, feed)[0]
    assert_allclose(pickle.loads(pickle.dumps(session)).run(None, feed)[0], expected)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(session.run(None, feed)[0]))
    child.start()
    assert_allclose(results.get(timeout=60), expected)
    child.join()


PROGRAM = """
import importlib.metadata, importlib.util, subprocess, sys
assert importlib.util.find_spec("onnxruntime")
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
import onnxruntime
assert importlib.util.find_spec("onnxruntime")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
try:
    onnxruntime.InferenceSession("absent.onnx")
except NoSuchFile:
    print(__name__, onnxruntime.__name__, sys.argv[1:], flush=True)
subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__name__)"])
sys.exit(7)
"""


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"], ["-c", PROGRAM]])
def test_a_program_and_its_children_run_with_it_as_their_onnxruntime(how, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-Bm", "faltung.onnxruntime", *how, "-m", "a b"]
    job = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (job.returncode, job.stderr) == (7, "")
    assert job.stdout == "__main__ faltung.onnxruntime ['-m', 'a b']\nfaltung.onnxruntime\n"
    assert not (tmp_path / "__pycache__").exists()
