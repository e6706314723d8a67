"""CUDA memory shared with PyTorch through DLPack."""

import numpy as np
import pytest
import torch

import faltung as ft

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no NVIDIA GPU")

# Keeps a stream busy for about 0.1 s, so that whatever does not wait for it comes too early.
BUSY_CYCLES = 200_000_000


def sample(*shape):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 20).cuda()


def negation(shape):
    x = ft.input("x", shape)
    return ft.function([x], -x, device="cuda", keep_on_device=True)


@pytest.mark.parametrize("source", [torch.as_tensor, torch.utils.dlpack.to_dlpack])
@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool"]
)
def test_memory_is_shared_both_ways(source, dtype):
    original = sample(4, 3).to(getattr(torch, dtype))[1:]
    tensor = ft.from_dlpack(source(original))
    assert (tensor.device, tensor.__dlpack_device__()) == ("cuda", (2, 0))
    np.testing.assert_array_equal(tensor.numpy(), original.cpu().numpy(), strict=True)
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.dtype) == (original.data_ptr(), original.dtype)


def test_other_strides_are_copied_on_the_gpu():
    t = sample(2, 3, 4, 5)
    last = t.contiguous(memory_format=torch.channels_last)
    for view in (t.mT, t[..., ::2], t[:1].expand(t.shape), last, t[:0], t[1, 1, 1, 1]):
        assert torch.equal(torch.from_dlpack(ft.from_dlpack(view)), view)


def test_copies_on_request():
    t = sample(5)
    tensor = ft.from_dlpack(t)
    copied = torch.from_dlpack(tensor.__dlpack__(copy=True))
    assert torch.equal(copied, t)
    assert copied.data_ptr() != t.data_ptr()
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), t.cpu().numpy())
    with pytest.raises(BufferError, match="is on cuda"):
        np.from_dlpack(tensor, device="cpu", copy=False)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_slice_goes_straight_into_a_convolution(device):
    image, w = sample(1 + 2 * 8 * 9 * 9)[1:].view(2, 8, 9, 9), sample(8, 8, 3, 3).cpu()
    x = ft.input("x", tuple(image.shape))
    f = ft.function([x], ft.conv(x, w.numpy()), device=device)
    expected = torch.conv2d(image.cpu().double(), w.double()).numpy()
    for _ in range(3):
        assert np.linalg.norm(f(image) - expected) <= 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_call_waits_for_the_producers_stream(make_stream):
    values, negate = sample(1000), negation((1000,))
    late = torch.zeros_like(values)
    negate(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(make_stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(values)
        result = negate(late)
    assert torch.equal(torch.from_dlpack(result), -values)


@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_result_is_not_recycled_under_its_consumer(make_stream):
    values, negate = sample(1000), negation((1000,))
    zeros, kept = ft.Tensor(np.zeros(1000, np.float32)).to("cuda"), torch.empty_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(make_stream()):
        result = torch.from_dlpack(negate(values))
        torch.cuda._sleep(BUSY_CYCLES)
        kept.copy_(result)
        del result
    # These take every idle buffer of that size.
    others = [negate(zeros) for _ in range(20)]
    torch.cuda.synchronize()
    assert torch.equal(kept, -values)
    assert not any(other.numpy().any() for other in others)
