"""Finding OpenCL devices, their limits, and every way in which one can fail."""

import json
import os
import re
import subprocess

import pytest

import faltung as ft

# Every item believes that it is its work-group's first, so most of a result stays unwritten.
BROKEN = "-Dget_local_id=get_global_offset"


def selftest(*words, **environment):
    command = ["faltung", "selftest", *words]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_the_selftest_passes(device):
    result = selftest("--device", device, "--json")
    report = json.loads(result.stdout)
    assert [case for case in report["cases"] if not case["ok"]] == []
    assert (result.returncode, report["ok"], report["device"]) == (0, True, device)
    assert len(result.stderr.splitlines()) == len(report["cases"]) > 80
    assert all(case["steps"] > 0 for case in report["cases"])


def test_the_selftest_takes_some_cases():
    report = ft.selftest("opencl", only="1x1")
    assert report.ok
    assert [case.name for case in report.cases] == [
        f"conv 1x1: {a}" for a in ("auto", "direct", "gemm")
    ]
    assert report.device.description in repr(report)
    with pytest.raises(ft.Error, match='no case for cpu has "lunch"'):
        ft.selftest(only="lunch")
    assert selftest("--device", "reference").returncode == 2


def test_a_device_that_computes_wrongly_is_refused_and_reported(process, tmp_path):
    environment = {"POCL_EXTRA_BUILD_FLAGS": BROKEN, "FALTUNG_CACHE_DIR": tmp_path}
    # The second process must not take anything in the cache for a pass.
    for _ in range(2):
        error = process.device_error("ft.function([], [], device='opencl')", **environment)
        assert re.search(
            r"opencl \(.*PoCL.*\) is refused, as it computes wrongly: .* gives -?nan", error
        )
    result = selftest("--device", "opencl", "--only", "transpose", **environment)
    assert result.returncode == 1
    assert "Portable Computing Language, driver" in result.stdout.splitlines()[0]
    assert "FAILED transpose and split\n  step 0" in result.stdout


def test_a_failed_build_gives_the_compilers_words(process, tmp_path):
    error = process.device_error(
        "ft.function([], [], device='opencl')",
        POCL_EXTRA_BUILD_FLAGS="-DIndex=+",
        FALTUNG_CACHE_DIR=tmp_path,
    )
    assert "the OpenCL driver could not build a kernel" in error
    assert "error:" in error


@pytest.mark.parametrize("name", ["opencl:99", "opencl:", "opencl:-1", "opencl:0x"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(ft.DeviceError, match=f'no device "{name}"; the opencl devices are: opencl'):
        ft.function([], [], device=name)


def test_without_a_driver_the_rest_works(process, tmp_path):
    code = """
        assert "opencl" not in [device.name for device in ft.devices()]
        assert ft.function([], ft.constant(2) + 1)() == 3
        ft.function([], [], device="opencl")
    """
    assert "no OpenCL driver" in process.device_error(code, OCL_ICD_VENDORS=tmp_path)


def test_two_devices_share_parameters_and_tensors(process):
    code = """
        assert [d.name for d in ft.devices() if "opencl" in d.name] == ["opencl", "opencl:1"]
        start, data = normal(50), normal(50)
        x, w = ft.input("x", (50,)), ft.parameter(start)
        steps = [
            ft.function([x], x * 2, updates={w: w + x}, device=name, keep_on_device=True)
            for name in ("opencl:0", "opencl:1", "cpu")
        ]
        value = data
        for step in steps:
            value = step(value)
            print(value.device, step.steps(value)[0].device)
        np.testing.assert_allclose(w.value, start + 7 * data, atol=1e-5)
    """
    printed = process.prints(code, POCL_DEVICES="pthread pthread")
    assert printed.splitlines() == ["opencl opencl", "opencl:1 opencl:1", "cpu cpu"]


def test_a_forked_child_is_refused_and_the_parent_goes_on(process):
    code = """
        import os, signal
        x = ft.input("x", (3,))
        f = ft.function([x], -x, device="opencl", keep_on_device=True)
        kept = f([1, 2, 3])
        if os.fork() == 0:
            signal.alarm(60)
            open_it = lambda: ft.function([], [], device="opencl")
            for use in (lambda: f([1, 2, 3]), kept.numpy, open_it):
                try:
                    use()
                except ft.DeviceError as error:
                    print("does not survive a fork" in str(error), flush=True)
            del kept, f
            print(ft.function([x], -x)([1, 2, 3]), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        print(f(kept).numpy())
    """
    assert process.prints(code).splitlines() == [*["True"] * 3, "[-1. -2. -3.]", "[1. 2. 3.]"]


def test_work_group_limits_change_no_bit(process):
    code = """
        import zlib
        data = normal(2, 8, 21, 19)
        x = ft.input("x", data.shape)
        y = ft.conv(x, normal(24, 8, 3, 3), padding="same")
        outputs = [ft.sum(ft.max_pool(y, 2), axis=(0, 2, 3)), ft.argmax(x)]
        f = ft.function([x], outputs, device="opencl")
        assert f.verify(data).ok
        print([zlib.crc32(result.tobytes()) for result in f(data)])
    """
    expected = process.prints(code)
    for limit in (1, 16, 64):
        assert process.prints(code, POCL_MAX_WORK_GROUP_SIZE=limit) == expected


def test_the_largest_allocation(process):
    # A device of 1 GiB, of which one buffer can have a quarter.
    code = """
        n = 30_000_000
        x = ft.input("x", (1,))
        rows = [ft.cumsum(ft.broadcast_to(x + i, (2, n // 2)), 0) for i in range(3)]
        f = ft.function([x], ft.max(rows[0] * rows[1] * rows[2]), device="opencl")
        assert f.memory([1]).arena > 2**28
        print(f([1]))
        for use in (
            lambda: ft.function([x], ft.broadcast_to(x, (3 * n,)), device="opencl")([1]),
            lambda: ft.Tensor(np.zeros(3 * n, np.float32)).to("opencl"),
            lambda: [ft.Tensor(np.zeros(2 * n, np.float32)).to("opencl") for _ in range(5)],
        ):
            try:
                use()
            except ft.DeviceError as error:
                print(error)
        print(f([1]))
    """
    first, result, tensor, many, again = process.prints(code, POCL_MEMORY_LIMIT=1).splitlines()
    assert first == again == "48.0"
    assert "needs 360000000 bytes, but the largest allocation of opencl is 268435456" in result
    assert "the device's largest allocation is 268435456" in tensor
    assert "opencl: out of memory" in many
