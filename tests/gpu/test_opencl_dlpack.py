"""Of a GPU's memory, DLPack shares only CUDA's."""

import numpy as np
import pytest

import faltung as ft


def test_an_opencl_tensor_is_copied_on_request_and_otherwise_refused(rng):
    values = rng.standard_normal((3, 4), np.float32)
    tensor = ft.Tensor(values).to("opencl")
    assert tensor.__dlpack_device__() == (4, 0)
    for copy in None, True:
        np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu", copy=copy), values)
    for options in {}, {"copy": True}, {"device": "cpu", "copy": False}:
        with pytest.raises(BufferError, match=r'is on opencl.*to\("cpu"\)'):
            np.from_dlpack(tensor, **options)
    with pytest.raises(BufferError, match="is on opencl"):
        tensor.__dlpack__(dl_device=(2, 0))
