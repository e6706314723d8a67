"""Every writer, stopped part-way by a limit on file size or by a kill."""

import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import faltung as ft

# Python ignores these signals, but a program in C++ does not.
PRELUDE = """
import signal, numpy as np, faltung as ft
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
values = np.random.default_rng(0).standard_normal((2000, 2000), np.float32)
x, w = ft.input("x", (1, 2000)), ft.parameter(values, "w")
"""


def script(statement):
    code = f"{PRELUDE}\ntry:\n  {statement}\nexcept ft.Error as e:\n  raise SystemExit(e)"
    return [sys.executable, "-c", code]


def command(words):
    return ["faltung", *words.split()]


WRITERS = {
    "out/a.npy": script("ft.save_npy('out/a.npy', values)"),
    "out/a.png": script("ft.save_image('out/a.png', values)"),
    "out/a.safetensors": script("ft.save_safetensors('out/a.safetensors', {'w': values})"),
    "out/a.checkpoint": script("ft.save_checkpoint('out/a.checkpoint', ft.function([x], x @ w))"),
    "out/graph.onnx": script("ft.save('out/graph.onnx', [x], x @ w)"),
    "out/external.onnx": script("ft.save('out/external.onnx', [x], x @ w, external_data=True)"),
    "out/model.onnx": script("ft.load('dense.onnx').save('out/model.onnx')"),
    "out/output.npy": command("run wide.onnx rows/0.npy -o out"),
    "out/photo.png": command(
        "run classifier.onnx photos/a/photo.png --preprocess resize --draw out"
    ),
    "out/table.csv": command("run dense.onnx rows --top 2000 --csv out/table.csv"),
    "out/int8.onnx": command("quantize dense.onnx --data rows -o out/int8.onnx"),
    "out/tuned.onnx": command("train classifier.onnx --data photos --epochs 1 -o out/tuned.onnx"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)

    def weight(*shape):
        return ft.parameter(rng.standard_normal(shape, np.float32) / 30)

    x, image = ft.input("x", (1, 500)), ft.input("image", ("n", 3, 16, 16))
    ft.save(folder / "dense.onnx", [x], x @ weight(500, 2000))
    ft.save(folder / "wide.onnx", [x], ft.tile(x, (4000, 1)))
    features = ft.relu(image.reshape(image.shape[0], 768) @ weight(768, 500))
    ft.save(folder / "classifier.onnx", [image], features @ weight(500, 2) + weight(2))
    for name in "rows", "photos/a", "photos/b":
        (folder / name).mkdir(parents=True)
    for i in range(10):
        np.save(folder / f"rows/{i}.npy", rng.standard_normal((1, 500), np.float32))
    for name, side in {"a/photo": 900, "a/1": 20, "b/1": 20, "b/2": 20}.items():
        pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"photos/{name}.png")
    return folder


@pytest.fixture(autouse=True)
def scratch_folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)


def run_limited(words, limit=resource.RLIMIT_FSIZE, value=100_000):
    def set_limit():
        resource.setrlimit(limit, (value, value))

    return subprocess.run(words, preexec_fn=set_limit, capture_output=True, text=True, check=False)


def files():
    return {str(path): path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("target", WRITERS)
def test_a_limit_on_file_size_gives_an_error_and_spares_the_old_file(target):
    Path(target).write_bytes(b"old")
    result = run_limited(WRITERS[target])
    assert result.returncode > 0
    assert target in result.stderr and "File too large" in result.stderr
    assert files() == {target: b"old"}


def is_writing(process):
    """Whether it has put bytes into a file in the folder that it still has open."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if link.readlink().parent == Path("out").absolute() and link.stat().st_size > 3:
                return True
    return False


def kill_while_writing(words):
    """False if the program was too quick to be caught."""
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    is_caught = False
    while not is_caught and process.poll() is None:
        with suppress(OSError):
            if is_writing(process):
                process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                # A file that has its name has been written.
                links = Path(f"/proc/{process.pid}/fd").iterdir()
                is_caught = is_writing(process) and any(each.stat().st_nlink == 0 for each in links)
                process.send_signal(signal.SIGKILL if is_caught else signal.SIGCONT)
        time.sleep(0)
    process.kill()
    process.wait()
    return is_caught


@pytest.mark.parametrize("target", WRITERS)
def test_a_kill_spares_the_old_file(target):
    try:
        os.close(os.open("out", os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no unnamed files, by which a write is caught")
    for _ in range(100):
        for path in Path("out").iterdir():
            path.unlink()
        Path(target).write_bytes(b"old")
        if kill_while_writing(WRITERS[target]):
            assert files()[target] == b"old"
            assert not list(Path("out").glob(".*"))
            return
    pytest.fail("it never wrote to a file without a name")


@pytest.mark.parametrize(
    "words", [command("run dense.onnx rows/0.npy"), script("ft.load('dense.onnx')")]
)
def test_a_limit_on_file_size_does_not_stop_loading(words):
    result = run_limited(words)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_command_names_the_limit_that_it_meets():
    printing = run_limited(["sh", "-c", "faltung run dense.onnx rows --top 2000 > out/printed"])
    assert printing.returncode == 2 and "File too large" in printing.stderr
    timing = run_limited(command("bench dense.onnx --runs 100000000"), resource.RLIMIT_CPU, 2)
    assert timing.returncode == 2 and "CPU time" in timing.stderr


def test_an_array_goes_to_a_pipe_and_a_closed_one_is_an_error(rng):
    values = rng.standard_normal(100_000)
    os.mkfifo("pipe")
    with subprocess.Popen(["cp", "pipe", "copy.npy"]):
        ft.save_npy("pipe", values)
    assert_array_equal(np.load("copy.npy"), values)
    with subprocess.Popen(["head", "-c1", "pipe"], stdout=subprocess.DEVNULL):
        writer = script("ft.save_npy('pipe', values)")
        result = subprocess.run(writer, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "Broken pipe" in result.stderr
    assert stat.S_ISFIFO(Path("pipe").stat().st_mode)


def test_an_array_goes_to_an_open_file_without_a_name():
    with tempfile.TemporaryFile() as file:
        ft.save_npy(f"/dev/fd/{file.fileno()}", [1.5])
        assert np.load(file) == [1.5]


def test_a_replaced_file_keeps_its_permissions_and_its_links():
    Path("out/a.npy").touch(0o640)
    Path("link.npy").symlink_to("out/a.npy")
    ft.save_npy("link.npy", [1.5])
    assert np.load("out/a.npy") == [1.5]
    assert Path("link.npy").is_symlink() and Path("out/a.npy").stat().st_mode & 0o777 == 0o640
