"""What each rank runs: `ranks.py FUNCTION ARGUMENT...`."""

import ctypes
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import faltung as ft


def refusal(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def data(rank, shape, dtype=np.float32):
    return (50 * np.random.default_rng(rank).standard_normal(shape)).astype(dtype)


def true_mean(group, shape, dtype=np.float32):
    return np.mean([data(rank, shape, dtype) for rank in range(group.size)], 0, np.float64)


def means_of_every_type(group, device):
    cases = [((5, 7), "float32"), ((), "float64"), ((0, 3), "float32"), ((4,), "float16")]
    cases += [((100_003,), "float32"), ((2,), "float64")]
    inputs = [ft.input(f"x{i}", (None,) * len(s), dtype) for i, (s, dtype) in enumerate(cases)]
    f = ft.function(inputs, group.mean(inputs), device=device, threads=1)
    arguments = [data(group.rank, *case) for case in cases]
    for result, (shape, dtype) in zip(f(*arguments), cases, strict=True):
        assert (result.shape, result.dtype) == (shape, dtype)
        tolerance = 200 * np.finfo(dtype).eps
        np.testing.assert_allclose(result, true_mean(group, shape, dtype), 0, tolerance)
        first = ft.parameter(result)
        group.broadcast([first])
        assert first.value.tobytes() == result.tobytes()
    if device == "cpu":
        assert [step.op for step in f.steps(*arguments)].count("group_mean") == 2
        assert f.verify(*arguments).ok


def a_mean_of_parameters_is_no_constant(group):
    w = ft.parameter(np.float32(0))
    f = ft.function([], 2 * group.mean(w + 1), threads=1)
    assert f() == 2
    if group.rank == 1:
        w.value = np.float32(group.size)
    assert f() == 4


def gradients_come_from_every_rank(group):
    x = ft.input("x", (6,))
    loss = ft.sum(ft.square(group.mean(x)) * (group.rank + 1))
    result = ft.function([x], ft.grad(loss, x), threads=1)(data(group.rank, 6))
    np.testing.assert_allclose(result, true_mean(group, 6) * (group.size + 1), atol=1e-4)


def means_stay_apart_and_in_order(group):
    # Only rank 0 can merge the two operands, and only it has nothing to multiply.
    x = ft.input("x", ("n", 2))
    first, second = (group.mean(ft.matmul(x.transpose(), y)) for y in (x, 2 * x))
    f = ft.function([x], [first, second], threads=1)
    results = f(data(group.rank, (group.rank, 2)))
    each = [data(rank, (rank, 2)) for rank in range(group.size)]
    expected = np.mean([a.T @ a for a in each], 0)
    np.testing.assert_allclose(results, [expected, 2 * expected], 1e-5)


def broadcasts_copy_any_type(group):
    types = ["float32", "int64", "bool"]
    parameters = [ft.parameter(data(group.rank, (3, 2), dtype)) for dtype in types]
    group.broadcast(parameters)
    for parameter, dtype in zip(parameters, types, strict=True):
        np.testing.assert_array_equal(parameter.value, data(0, (3, 2), dtype))


def every_rank_hears_of_a_disagreement(group):
    odd = group.rank == 2
    x = ft.input("x", (None, None))
    f = ft.function([x], group.mean([ft.sum(x), x]), threads=1)
    message = refusal(ft.ShapeError, lambda: f(np.ones((3, 2) if odd else (2, 3))))
    assert "value 1 is float32[2,3] on rank 0, but float32[3,2] on rank 2" in message
    g = ft.function([x], group.mean(x), threads=1)
    assert "[0,3] on rank 2" in refusal(ft.ShapeError, lambda: g(np.ones((0 if odd else 1, 3))))

    w = ft.parameter(np.float32(group.rank))
    message = refusal(ft.ShapeError, lambda: group.broadcast([w] if odd else [w, w]))
    assert "value 1 is float32[] on rank 0, but missing on rank 2" in message
    message = refusal(ft.Error, lambda: group.broadcast([w]) if odd else f(np.ones((2, 3))))
    assert "rank 0 is at mean 1 of a function, but rank 2 at a broadcast" in message
    assert w.value == group.rank


def exchanges():
    group = ft.mpi_world()
    assert ft.started_by_mpirun()
    assert (group.rank, group.size) == (int(os.environ["OMPI_COMM_WORLD_RANK"]), 3)
    # First, since the group must still work afterwards.
    every_rank_hears_of_a_disagreement(group)
    means_of_every_type(group, "cpu")
    means_of_every_type(group, "reference")
    a_mean_of_parameters_is_no_constant(group)
    gradients_come_from_every_rank(group)
    means_stay_apart_and_in_order(group)
    broadcasts_copy_any_type(group)
    sys.stdout.write("done\n")


def ten_steps(group):
    """The losses and the final weights, of a network that each rank seeds differently."""
    rng = ft.Random(group.rank)
    net = ft.nn.Sequential(
        ft.nn.Conv(3, 8, 3, rng=rng),
        ft.relu,
        ft.nn.MaxPool(2),
        ft.nn.Flatten(),
        ft.nn.Linear(8 * 4 * 4, 5, rng=rng),
    )
    group.broadcast(net.parameters.values())
    x, t = ft.input("x", ("n", 3, 10, 10)), ft.input("t", ("n",), "int64")
    loss = ft.mean(ft.cross_entropy(net(x), t))
    optimizer = ft.optim.SGD(net.parameters, lr=0.1, momentum=0.9)
    updates = optimizer.updates(loss, clip_norm=1.5, group=group)
    step = ft.function([x, t], group.mean(loss), updates=updates, threads=1)
    batches, mine = np.random.default_rng(0), slice(group.rank, None, group.size)
    losses = [
        step(batches.standard_normal((16, 3, 10, 10))[mine], batches.integers(5, size=16)[mine])
        for _ in range(10)
    ]
    return np.concatenate([losses, *(p.value.ravel() for p in net.parameters.values())])


def train(folder):
    group = ft.mpi_world()
    np.save(f"{folder}/{group.rank}.npy", ten_steps(group))


def with_its_own_mpi():
    mpi = ctypes.CDLL("libmpi.so", ctypes.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    group = ft.mpi_world()
    f = ft.function([], group.mean(ft.ones(()) * group.rank), threads=1)
    assert f() == 0.5
    with ThreadPoolExecutor() as pool:
        message = pool.submit(refusal, ft.DeviceError, f).result()
    assert "serves only the thread that started it" in message
    assert f() == 0.5
    mpi.MPI_Finalize()
    assert "has exited" in refusal(ft.DeviceError, f)


def fail(how, folder):
    os.environ.update(OMPI_MCA_btl_vader_backing_directory=folder)
    if how == "exit before joining" and os.environ["OMPI_COMM_WORLD_RANK"] == "1":
        # mpirun minds the exit only once a rank has begun to join, which its shared memory shows.
        while not any(Path(folder).iterdir()):
            time.sleep(0.01)
        return
    group = ft.mpi_world()
    step = ft.function([], group.mean(ft.ones(3)), threads=1)
    step()
    if group.rank == 0:
        step()
        print("carried on")
    elif how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "raise":
        raise RuntimeError("a bad batch")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
