"""Checks and times a device with this bundle. Run it with the Python that has PyTorch."""

import argparse
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

Command = list[str | Path]

BUNDLE = Path(__file__).resolve().parent
FALTUNG = BUNDLE / "bin" / "faltung"
BESIDE_PYTORCH: Command = [sys.executable, BUNDLE / "beside_pytorch.py"]
STAGES = {
    "selftest": "every kernel against the reference, at each math mode",
    "sanitize": "the selftest under compute-sanitizer (cuda only)",
    "verify": "`faltung verify --grad` on a ResNet-18",
    "tests": "cuDNN, replay, and DLPack with PyTorch (cuda only)",
    "grids": "the tests of what operations mean",
    "bench": "ResNet-50 beside PyTorch: inference at batch 1, and a training step",
}


def environment() -> dict[str, str]:
    """With this package, and with NVIDIA's libraries from pip, so that PyTorch's are ours too."""
    nvidia = find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    libraries = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    result = dict(os.environ)
    for name, folders in ("LD_LIBRARY_PATH", libraries), ("PYTHONPATH", [str(BUNDLE / "python")]):
        result[name] = os.pathsep.join(filter(None, [*folders, result.get(name)]))
    return result


def compile_binding() -> Iterator[Command]:
    """Once for each version of Python. It takes a C++20 compiler and Python's headers."""
    binding = BUNDLE / "python" / "binding"
    module = BUNDLE / "python" / "faltung" / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
    if module.exists():
        return
    unit = binding / "all.cpp"
    unit.write_text("".join(f'#include "{path.name}"\n' for path in sorted(binding.glob("*.cc"))))
    flags = "-std=c++20 -O1 -w -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -DNDEBUG"
    yield [
        os.environ.get("CXX", "c++"),
        *flags.split(),
        "-DNB_DOMAIN=faltung",
        *(f"-I{folder}" for folder in (BUNDLE / "include", sysconfig.get_path("include"))),
        unit,
        binding / "nanobind_sources" / "nb_combined.cpp",
        *BUNDLE.glob("lib/libfaltung.so*"),
        *BUNDLE.glob("lib/libfmt.so*"),
        "-Wl,-rpath,$ORIGIN/../../lib",
        f"-o{module}",
    ]


def commands(stage: str, args: argparse.Namespace, folder: Path) -> Iterator[Command]:
    device = ["--device", args.device]
    is_cuda = args.device.startswith("cuda")
    without_cudnn = ["env", "FALTUNG_CUDNN=0"]
    variants = [[], without_cudnn] if is_cuda else [[]]
    selftest: Command = [FALTUNG, "selftest", *device]
    pytest: Command = [sys.executable, "-m", "pytest", "-q", "-rs", f"--rootdir={BUNDLE}", *device]
    if stage in ("tests", "grids", "bench"):
        yield from compile_binding()

    if stage == "selftest":
        for variant in variants:
            for math in "default", "strict", "fast":
                yield [*variant, *selftest, "--math", math]
    elif stage == "sanitize":
        # Faltung checks every call itself, and NVIDIA's libraries make some that may fail.
        sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
        for variant in variants:
            yield [*variant, *sanitizer, "--tool", "memcheck", *selftest]
        yield [*without_cudnn, *sanitizer, "--tool", "racecheck", *selftest]
    elif stage == "verify":
        yield [*BESIDE_PYTORCH, "--export", folder / "resnet18.onnx"]
        for variant in variants:
            yield [*variant, FALTUNG, "verify", folder / "resnet18.onnx", "--grad", *device]
    elif stage == "tests":
        for variant in variants:
            yield [*variant, *pytest, BUNDLE / "tests" / "peer", BUNDLE / "tests" / "cuda"]
    elif stage == "grids":
        for variant in variants:
            yield [*variant, *pytest, BUNDLE / "tests" / "semantics", *shlex.split(args.pytest)]
    else:
        for variant in variants:
            yield [*variant, *BESIDE_PYTORCH, *device, *shlex.split(args.bench)]


def main() -> int:
    listed = "\n".join(f"  {name:<9} {purpose}" for name, purpose in STAGES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"stages:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("device", help="cuda, opencl or cpu")
    parser.add_argument("stages", nargs="*", help="by default, all that the device has")
    parser.add_argument("--pytest", default="", help="for the grids, as in --pytest='--full -n 8'")
    parser.add_argument("--bench", default="", help="arguments of beside_pytorch.py")
    args = parser.parse_args()
    cuda_only = () if args.device.startswith("cuda") else ("sanitize", "tests")
    possible = [stage for stage in STAGES if stage not in cuda_only]
    if unknown := [stage for stage in args.stages if stage not in possible]:
        parser.error(f"{args.device} has no stage {unknown[0]}, but: {', '.join(possible)}")

    variables, summary = environment(), []
    subprocess.run([FALTUNG, "devices"], env=variables, check=False)
    # Otherwise tests would be skipped, and seem to pass.
    probe: Command = [FALTUNG, "selftest", "--device", args.device, "--only", "layer_norm"]
    if subprocess.run(probe, env=variables, check=False).returncode == 2:
        return 2
    with tempfile.TemporaryDirectory() as folder:
        for stage in args.stages or possible:
            for command in commands(stage, args, Path(folder)):
                words = shlex.join(map(str, command)).replace(f"{BUNDLE}/", "")
                print(f"\n== {stage}: {words}", flush=True)
                start = time.monotonic()
                # `env` reports a missing program as a failure like any other.
                status = subprocess.run(["env", *command], env=variables, check=False).returncode
                verdict = "ok" if status == 0 else "FAILED"
                summary.append(f"{verdict:<6} {time.monotonic() - start:4.0f} s  {words[:100]}")
    print("", *summary, sep="\n")
    return 0 if all(line.startswith("ok") for line in summary) else 1


if __name__ == "__main__":
    sys.exit(main())
