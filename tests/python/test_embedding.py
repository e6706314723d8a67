"""Calls inside a larger program: the GIL, signals, forks, idle threads and memory."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import faltung as ft


def long_step(device, side, layers=4000, **options):
    """A step with updates that takes minutes on many rows."""
    x, w = ft.input("x", ("n", side)), ft.parameter(np.eye(side, dtype="float32"))
    count, y = ft.parameter(0), x
    for _ in range(layers):
        y = y @ w
    updates = {count: count + 1, w: -w}
    return ft.function([x], y, updates=updates, device=device, **options), w, count


@contextmanager
def signalled(handler):
    """Sends SIGINT from another Python thread, once the body is well under way."""
    done, old = threading.Event(), signal.signal(signal.SIGINT, handler)

    def send():
        # CPU time passes only if the call runs, however busy the machine is.
        start = time.process_time()
        while not done.wait(0.01):
            if time.process_time() > start + 0.2:
                return os.kill(os.getpid(), signal.SIGINT)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(signal.SIGINT, old)


@pytest.mark.parametrize("method", ["__call__", "profile", "verify"])
@pytest.mark.parametrize("device", ["cpu", "reference", "opencl"])
def test_ctrl_c_stops_a_call_and_changes_no_parameter(device, method):
    side, rows = (256, 40000) if (device, method) == ("cpu", "__call__") else (64, 2000)
    f, w, count = long_step(device, side)
    x = np.ones((rows, side), "float32")
    keywords = {"profile": {"runs": 1000}, "verify": {"grad": True}}.get(method, {})
    f.steps(x)
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        getattr(f, method)(x, **keywords)
    assert (count.value, w.value[0, 0]) == (0, 1)
    assert (f(x[:0]).shape, count.value, w.value[0, 0]) == ((0, side), 1, -1)


def test_ctrl_c_stops_a_compilation():
    f, _, count = long_step("cpu", 4, layers=300_000)
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        f.steps(np.ones((2, 4), "float32"))
    assert count.value == 0


def test_a_handler_that_returns_lets_the_call_go_on():
    f, _, count = long_step("cpu", 256)
    x, seen = np.ones((40000, 256), "float32"), []
    f.steps(x)

    def handler(*_):
        seen.append((int(count.value), np.float32(1e-38) / np.float32(8) != 0))
        if len(seen) == 3:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    old = signal.signal(signal.SIGVTALRM, handler)
    with signalled(handler), pytest.raises(TimeoutError):
        f(x)
    signal.signal(signal.SIGVTALRM, old)
    assert seen == [(0, True)] * 3
    assert count.value == 0


def run(code):
    """What the code prints in a process of its own, which must end well."""
    command = [sys.executable, "-c", f"import numpy as np, faltung as ft\n{code}"]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout


BUSY_THREAD = """
import os, threading
x, w = ft.input("x", (300, 64)), ft.parameter(np.eye(64, dtype="float32"))
f, ones = ft.function([x], x @ w @ w, updates={w: -w}, threads=2), np.ones((300, 64), "float32")
def work():
    while True:
        f(ones)
f(ones)
threading.Thread(target=work, daemon=True).start()
"""


def test_a_fork_and_an_exit_during_another_threads_calls():
    forks = """
for _ in range(20):
    f(ones)
    if os.fork() == 0:
        os._exit(int((f(ones) != 1).any()))
    print(os.wait()[1], end="")
"""
    assert run(BUSY_THREAD + forks) == "0" * 20


def test_files_that_are_saved_during_training_hold_one_moment(tmp_path):
    x, counts = ft.input("x", (1,)), [ft.parameter(np.float32([0]), f"c{i}") for i in range(40)]
    step = ft.function([], [], updates={count: count + 1 for count in counts})
    done = threading.Event()

    def train():
        while not done.is_set():
            step()

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train)
        try:
            for _ in range(20):
                ft.save_checkpoint(tmp_path / "state", step)
                assert len({value.item() for value in load_file(tmp_path / "state").values()}) == 1
                ft.save(tmp_path / "model.onnx", [x], [x + count for count in counts])
                assert np.ptp(ft.load(tmp_path / "model.onnx").compile()([0])) == 0
        finally:
            done.set()
    training.result()


def test_idle_workers_sleep_and_end_with_their_last_function():
    def threads():
        return set(Path("/proc/self/task").iterdir())

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    before, x = threads(), ft.input("x", (500, 500))
    f = ft.function([x], x @ x, threads=13)
    f(np.ones((500, 500), "float32"))
    workers = threads() - before
    assert len(workers) == 12
    wait_for(lambda: all("(sleeping)" in (each / "status").read_text() for each in workers))
    del f
    wait_for(lambda: not workers & threads())


def test_a_request_beyond_memory_is_an_error(device):
    x = ft.input("x", ("n",))
    f = ft.function([x], x[:, None] * x, device=device)
    with pytest.raises(ft.Error, match="out of memory"):
        f(np.ones(2**23, "float32"))
    assert f([3]) == 9


def test_a_limit_on_the_address_space_gives_errors():
    code = """
import resource
x = ft.input("x", ("n",))
y = x[:, None] * x
functions = [ft.function([x], y, **o) for o in ({}, {"device": "reference"}, {"threads": 900})]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, -1))
for f, n in zip(functions, [10000, 10000, 1000]):
    try:
        f(np.ones(n, "float32"))
    except ft.Error as error:
        print(error)
print(functions[0]([3]))
try:
    while True:
        y = y + x
except (MemoryError, ft.Error):
    del y
    print("refused")
"""
    cpu, reference, threads, *rest = run(code).splitlines()
    assert "out of memory" in cpu and "out of memory" in reference
    assert "cannot start 900 threads" in threads
    assert rest == ["[[9.]]", "refused"]


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def growth(action, times):
    """What `times` actions add, after a fifth as many: malloc's bytes, and Python's objects."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo

    def used_after(count):
        for i in range(count):
            action(i)
        gc.collect()
        counts = mallinfo2().counts
        return np.array([counts[4] + counts[7], sys.getallocatedblocks()])  # mapped, and in heaps

    before = used_after(times // 5)
    added = used_after(times) - before
    print(f"{times} times add {added[0]} bytes and {added[1]} objects")
    return added


def training_step(device, sample):
    x, w = ft.input("x", ("n", 2, 6, 6)), ft.parameter(sample(3, 2, 3, 3))
    scale = ft.parameter(sample(3, 1, 1))
    loss = ft.mean(ft.dropout(ft.conv(x, w) * ft.exp(scale), 0.5, ft.Random(1)) ** 2)
    return ft.function([x], loss, updates=ft.optim.SGD([w], 1e-3).updates(loss), device=device)


def test_memory_is_flat_over_100000_calls(sample):
    f, batches = training_step("cpu", sample), [sample(n, 2, 6, 6) for n in (1, 2)]
    assert (growth(lambda i: f(batches[i % 2]), 100_000) < [50_000, 100]).all()


@pytest.mark.parametrize("device", ["reference", "cpu", "opencl"])
def test_memory_is_flat_over_1000_functions(sample, device):
    x = sample(1, 2, 6, 6)
    assert (growth(lambda _: training_step(device, sample)(x), 1000) < [100_000, 100]).all()


def test_memory_is_flat_over_1000_input_sizes(sample):
    x = ft.input("x", (1, 3, "h", "w"))
    f = ft.function([x], ft.mean(ft.relu(ft.conv(x, ft.parameter(sample(8, 3, 3, 3))))))
    sizes = iter([(8 + i % 40, 8 + i // 40) for i in range(1200)])
    assert (growth(lambda _: f(sample(1, 3, *next(sizes))), 1000) < [500_000, 100]).all()


@pytest.mark.parametrize("changes_weights", [False, True])
def test_memory_reports_what_the_allocator_holds(changes_weights, sample):
    x = y = ft.input("x", (1, 64, "h", 9))
    weights = [ft.parameter(sample(64, 64, 3, 3) / 24) for _ in range(40)]
    for w in weights:
        y = ft.relu(ft.conv(y, w, padding=1))
    f, heights, held = ft.function([x], y, math="strict"), iter(range(60, 0, -1)), []

    def call(_):
        for w in weights if changes_weights else []:
            w.value = -w.value
        image = sample(1, 64, next(heights), 9)
        f(image)
        held.append(f.memory(image).held)

    assert 0.5 < growth(call, 30)[0] / (held[-1] - held[5]) < 1.5
