"""Memory shared with PyTorch through DLPack."""

import gc

import numpy as np
import pytest
import torch

import faltung as ft


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 20


@pytest.mark.parametrize("source", [torch.as_tensor, torch.utils.dlpack.to_dlpack])
@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool"]
)
def test_memory_is_shared_both_ways(source, dtype):
    original = sample(4, 3).to(getattr(torch, dtype))[1:]
    tensor = ft.from_dlpack(source(original))
    np.testing.assert_array_equal(tensor.numpy(), original.numpy(), strict=True)
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.dtype) == (original.data_ptr(), original.dtype)
    tensor.numpy()[0, 0] = 0
    assert original[0, 0] == 0


def test_other_strides_are_copied():
    t = sample(2, 3, 4, 5)
    last = t.contiguous(memory_format=torch.channels_last)
    for view in (t.mT, t[..., ::2], t[:1].expand(t.shape), last, t[:0], t[1, 1, 1, 1]):
        assert torch.equal(torch.from_dlpack(ft.from_dlpack(view)), view)


def test_a_result_outlives_its_function():
    t, x = sample(3, 2).T, ft.input("x", (2, 3))
    result = torch.from_dlpack(ft.function([x], -x, keep_on_device=True)(t))
    gc.collect()
    assert torch.equal(result, -t)


def test_refusals():
    with pytest.raises(BufferError, match="detach"):
        ft.from_dlpack(sample(2).requires_grad_())
    with pytest.raises(TypeError, match="complex64"):
        ft.from_dlpack(sample(2).to(torch.complex64))


def test_bfloat16_is_shared_both_ways():
    t = sample(5).bfloat16()
    back = torch.from_dlpack(ft.from_dlpack(t))
    assert (back.dtype, back.data_ptr()) == (torch.bfloat16, t.data_ptr())
