"""What other vendors' drivers do differently, acted out on PoCL by quirks.cc."""

from pathlib import Path

import pytest

QUIRKS = Path(__file__).parents[2] / "build" / "dev" / "bin" / "libopencl_quirks.so"


def quirk(name):
    return {"LD_PRELOAD": QUIRKS, "FALTUNG_TEST_QUIRK": name}


@pytest.mark.parametrize("status", ["out of resources", "out of host memory"])
def test_a_full_device_is_out_of_memory_whatever_its_status(status, process):
    error = process.device_error("ft.Tensor(normal(1000, 1000)).to('opencl')", **quirk(status))
    assert "opencl: out of memory: float32[1000,1000] needs 4000000 bytes" in error


def test_a_driver_that_gives_no_binaries(process, tmp_path):
    # The second process finds what the first has cached.
    for _ in range(2):
        code = "print(ft.selftest('opencl', only='sum of rows').ok)"
        assert process.prints(code, FALTUNG_CACHE_DIR=tmp_path, **quirk("no binaries")) == "True\n"


def test_a_device_without_fma_multiplies_and_then_adds(process):
    # The product's last bit is lost unless the two are fused.
    code = """
        a = np.float32(1 + 2**-12)
        x = ft.input("x", (1, 2, 1))
        y = ft.conv(x, np.float32([[[-1], [a]]]), algorithm="direct")
        print(ft.function([x], y, device="opencl")([[[1], [a]]]).item() * 2**24)
    """
    assert process.prints(code) == "8193.0\n"
    assert process.prints(code, **quirk("no fma")) == "8192.0\n"


def test_strict_products_avoid_clblast_where_it_uses_mad(process):
    code = """
        for case in "conv 1x1: gemm", "conv 5x4, strided: gemm", "matmul":
            report = ft.selftest("opencl", only=case, math="strict")
            assert report.ok, report
        x = ft.input("x", (3, 3))
        for math in "strict", "default":
            print(ft.function([x], x @ x, device="opencl", math=math).steps(normal(3, 3))[0].detail)
    """
    assert process.prints(code, **quirk("amd gpu")).splitlines() == ["IEEE products", ""]
