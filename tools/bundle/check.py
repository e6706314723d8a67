"""Checks and times a device with this bundle. Run it with the Python that has PyTorch."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import chain, filterfalse
from pathlib import Path
from subprocess import PIPE, STDOUT

Command = list[str | Path]
# Commands that run one after the other.
Job = list[Command]

BUNDLE = Path(__file__).resolve().parent
FALTUNG = BUNDLE / "bin" / "faltung"
BESIDE_PYTORCH: Command = [sys.executable, BUNDLE / "beside_pytorch.py"]
STAGES = {
    "selftest": "every kernel against the reference, at each math mode",
    "sanitize": "the selftest under compute-sanitizer (cuda only)",
    "verify": "`faltung verify` on the benchmark's networks, with their gradients",
    "tests": "cuDNN, replay, and DLPack with PyTorch (cuda only)",
    "grids": "the tests of what operations mean",
    "bench": "those networks beside PyTorch: inference at batch 1, and a training step",
}
SLOW = ["sanitize", "grids"]
NEED_PYTORCH = ["verify", "tests", "bench"]
# Those of bench/networks.py but VGG-16, whose 138 million weights take the reference many minutes.
VERIFIED = ["convnext_tiny", "resnet50", "resnet18", "mobilenet_v2", "unet2d", "unet3d"]
PASSED_CASE = re.compile(r"faltung: +\d+/\d+ ok ")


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


def jobs_of(stage: str, args: argparse.Namespace, folder: Path) -> Iterator[Job]:
    device = ["--device", args.device]
    without_cudnn: Command = ["FALTUNG_CUDNN=0"]
    variants = [[], without_cudnn] if args.device.startswith("cuda") else [[]]
    selftest: Command = [FALTUNG, "selftest", *device]
    pytest: Command = [sys.executable, "-m", "pytest", "-q", "-rs", f"--rootdir={BUNDLE}", *device]

    if stage == "selftest":
        for variant in variants:
            for math in "default", "strict", "fast":
                yield [[*variant, *selftest, "--math", math]]
    elif stage == "sanitize":
        # Faltung checks every call itself, and NVIDIA's libraries make some that may fail.
        sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
        yield [[*sanitizer, "--tool", "memcheck", *selftest, "--math", "fast"]]
        for tool in "memcheck", "racecheck":
            yield [[*without_cudnn, *sanitizer, "--tool", tool, *selftest]]
    elif stage == "verify":
        for network in VERIFIED:
            model = folder / f"{network}.onnx"
            verify: Command = [FALTUNG, "verify", model, *device]
            yield [
                [*BESIDE_PYTORCH, "--network", network, "--export", model],
                [*verify, "--grad"],
                [*verify, "--math", "fast"],
            ]
    elif stage == "tests":
        for variant in variants:
            yield [[*variant, *pytest, BUNDLE / "tests" / "peer", BUNDLE / "tests" / "cuda"]]
    elif stage == "grids":
        for variant in variants:
            yield [[*variant, *pytest, BUNDLE / "tests" / "semantics", *shlex.split(args.pytest)]]
    else:
        yield [[*BESIDE_PYTORCH, *device, *shlex.split(args.bench)]]


class Report:
    """Runs commands, and keeps what they print in a file that is whole after each of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary: list[str] = []
        self.lock = threading.Lock()
        self.variables = environment()
        path.write_text("")

    def add(self, text: str) -> None:
        with self.lock, self.path.open("a") as file:
            print(text, flush=True)
            print(text, file=file)

    def run(self, command: Command) -> int:
        words = re.sub(r"/\S*/", "", shlex.join(map(str, command)).replace(f"{BUNDLE}/", ""))
        start = time.monotonic()
        # `env` sets the variables, and reports a missing program as a failure like any other.
        done = subprocess.run(
            ["env", *command], env=self.variables, stdout=PIPE, stderr=STDOUT, check=False
        )
        lines = done.stdout.decode(errors="replace").splitlines()
        self.add("\n".join([f"\n== {words}", *filterfalse(PASSED_CASE.match, lines)]))
        verdict = "ok" if done.returncode == 0 else "FAILED"
        self.summary.append(f"{verdict:<7} {time.monotonic() - start:4.0f} s  {words[:100]}")
        return done.returncode

    def run_job(self, job: Job) -> None:
        for command in job:
            self.run(command)


def parse_arguments() -> argparse.Namespace:
    listed = "\n".join(f"  {name:<9} {purpose}" for name, purpose in STAGES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"stages:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("device", help="cuda, opencl or cpu")
    parser.add_argument("stages", nargs="*", help=f"by default, all but {' and '.join(SLOW)}")
    parser.add_argument("--report", type=Path, default=Path("report.txt"), help="the file to write")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="checks at a time")
    parser.add_argument("--pytest", default="", help="for the grids, as in --pytest='--full -n 8'")
    parser.add_argument("--bench", default="", help="arguments of beside_pytorch.py")
    args = parser.parse_args()
    cuda_only = () if args.device.startswith("cuda") else ("sanitize", "tests")
    possible = [stage for stage in STAGES if stage not in cuda_only]
    if unknown := [stage for stage in args.stages if stage not in possible]:
        parser.error(f"{args.device} has no stage {unknown[0]}, but: {', '.join(possible)}")
    can_skip = not args.stages and find_spec("torch") is None
    args.skipped = [stage for stage in possible if stage in NEED_PYTORCH and can_skip]
    args.stages = args.stages or [s for s in possible if s not in [*SLOW, *args.skipped]]
    return args


def main() -> int:
    args = parse_arguments()
    report = Report(args.report)
    start = time.monotonic()
    report.run([FALTUNG, "devices"])
    # Otherwise tests would be skipped, and seem to pass.
    if report.run([FALTUNG, "selftest", "--device", args.device, "--only", "layer_norm"]) == 2:
        return 2

    with tempfile.TemporaryDirectory() as folder:

        def jobs(stages: list[str]) -> list[Job]:
            chosen = [stage for stage in stages if stage in args.stages]
            return [job for stage in chosen for job in jobs_of(stage, args, Path(folder))]

        with ThreadPoolExecutor(args.jobs) as pool:
            needs_binding = {"tests", "grids", "bench"} & {*args.stages}
            binding = pool.submit(report.run_job, [*compile_binding()] if needs_binding else [])
            checks = pool.map(report.run_job, jobs(["sanitize", "verify", "selftest"]))
            binding.result()
            list(chain(checks, pool.map(report.run_job, jobs(["grids", "tests"]))))
        # Nothing else may run beside what is timed.
        for job in jobs(["bench"]):
            report.run_job(job)

    skipped = [f"skipped {stage}, which needs PyTorch" for stage in args.skipped]
    total = f"{time.monotonic() - start:.0f} s in all; this report is in {args.report}"
    report.add("\n".join(["", *report.summary, *skipped, total]))
    return 0 if all(line.startswith("ok") for line in report.summary) else 1


if __name__ == "__main__":
    sys.exit(main())
