"""Memory shared with NumPy through DLPack. tests/peer does the same with PyTorch."""

import gc
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import faltung as ft

DTYPES = ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool"]


class Producer:
    """Hides the buffer protocol, so that only DLPack can carry the data."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class OldProducer(Producer):
    """From before DLPack 1."""

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


def capsule(values):
    return values.__dlpack__()


SOURCES = [np.asarray, Producer, OldProducer, capsule]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_memory_is_shared_both_ways(source, dtype, sample):
    a = sample(4, 3, dtype=dtype)[1:]
    tensor = ft.from_dlpack(source(a))
    assert (tensor.shape, tensor.dtype, tensor.__dlpack_device__()) == ((3, 3), dtype, (1, 0))
    for view in (np.from_dlpack(tensor), tensor.numpy(), tensor.to("cpu").numpy()):
        assert view.ctypes.data == a.ctypes.data
        assert_array_equal(view, a, strict=True)


@pytest.mark.parametrize("source", [np.asarray, Producer, capsule])
def test_writes_are_seen_on_both_sides(source, sample, device):
    a, x = sample(3), ft.input("x", (3,))
    tensor = ft.from_dlpack(source(a))
    a[0] = 5
    np.from_dlpack(tensor)[1] = 6
    tensor.numpy()[2] = 7
    assert a.tolist() == ft.function([x], x, device=device)(tensor).tolist() == [5, 6, 7]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_scalars_and_empty_arrays(source, shape):
    a = np.full(shape, -2.5)
    assert_array_equal(np.from_dlpack(ft.from_dlpack(source(a))), a, strict=True)


@pytest.mark.parametrize("source", SOURCES)
def test_other_strides_are_copied(source, sample):
    a = sample(4, 6)
    unaligned = np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1)
    for view in (a.T, a[::-1], a[:, ::2], a[1:, 4:0:-3], unaligned):
        copy = np.from_dlpack(ft.from_dlpack(source(view)))
        assert_array_equal(copy, view, strict=True)
        assert not np.shares_memory(copy, view)


@pytest.mark.parametrize("source", [np.asarray, Producer])
def test_read_only_data_is_never_written(source, sample, device):
    a, x = sample(5), ft.input("x", (5,))
    before = a.copy()
    a.flags.writeable = False
    tensor = ft.from_dlpack(source(a))
    assert tensor.read_only
    for view in (np.from_dlpack(tensor), tensor.numpy(), tensor.reshape((5, 1)).numpy()):
        assert np.shares_memory(view, a)
        assert not view.flags.writeable
    for result in ft.function([x], [x, ft.relu(x)], device=device, keep_on_device=True)(tensor):
        np.from_dlpack(result)[:] = 0
    # An old consumer cannot be told, so it gets a copy.
    old = ft.from_dlpack(tensor.__dlpack__()).numpy()
    assert_array_equal(old, before)
    old[:] = 0
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
    assert_array_equal(a, before)


def test_export_options(sample):
    tensor = ft.Tensor(sample(3))
    assert '"dltensor"' in repr(tensor.__dlpack__(stream=None, max_version=(0, 8)))
    assert '"dltensor_versioned"' in repr(tensor.__dlpack__(max_version=(1, 0), dl_device=(1, 0)))
    for copy in (None, False, True):
        view = np.from_dlpack(tensor, device="cpu", copy=copy)
        assert_array_equal(view, tensor.numpy())
        assert np.shares_memory(view, tensor.numpy()) == (not copy)
    with pytest.raises(BufferError, match="dl_device"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="no streams"):
        tensor.__dlpack__(stream=1)


@pytest.mark.parametrize("source", SOURCES)
def test_memory_lives_until_its_last_holder_goes(source, sample):
    a = sample(3)
    expected, alive = a.copy(), weakref.ref(a)
    tensor = ft.from_dlpack(source(a))
    holders = [np.from_dlpack(tensor), tensor.__dlpack__(), tensor.__dlpack__(max_version=(1, 0))]
    del a, tensor
    gc.collect()
    assert alive() is not None
    assert_array_equal(holders[0], expected)
    thread = threading.Thread(target=holders.clear)
    thread.start()
    thread.join()
    assert alive() is None


def test_results_kept_on_the_device_feed_the_next_call(sample, device):
    a, x = sample(2, 3), ft.input("x", (2, 3))
    double = ft.function([x], 2 * x, device=device, keep_on_device=True)
    result = double(double(a))
    assert np.shares_memory(np.from_dlpack(result), result.numpy())
    assert_array_equal(np.from_dlpack(result), 4 * a, strict=True)


def test_refusals(sample):
    used = capsule(sample(2))
    ft.from_dlpack(used)
    with pytest.raises(ft.Error, match="consumed already"):
        ft.from_dlpack(used)
    with pytest.raises(TypeError, match="__dlpack__, but got list"):
        ft.from_dlpack([1, 2])
    with pytest.raises(TypeError, match="real numbers"):
        ft.from_dlpack(Producer(np.zeros(2, "complex64")))
    with pytest.raises(ft.DeviceError, match="abacus"):
        ft.Tensor([1]).to("abacus")
