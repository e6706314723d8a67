"""Packs a build into a folder that runs anywhere with the same or newer C and C++ runtimes."""

import argparse
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 50_000_000
# A second copy of these would break other libraries in the process, such as the GPU's driver.
RUNTIMES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")
# MPI has to be the one that starts the ranks.
HOST_MODULES = {"libfaltung_mpi.so"}
# What the binding includes from src/.
SHARED_HEADERS = ["graph/*.h", "runtime/float_mode.h"]
TESTS = ["conftest.py", "semantics", "cuda/test_cuda_device.py", "peer/test_torch_cuda.py"]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def add_programs(build: Path, bundle: Path) -> None:
    command, folder = bundle / "bin" / "faltung", bundle / "lib"
    copy(build / "bin" / "faltung", command)
    modules = sorted((build / "bin").glob("libfaltung_*.so"))
    libraries = {path.name: path for path in modules}
    for path in [build / "bin" / "faltung", *(p for p in modules if p.name not in HOST_MODULES)]:
        for name, found in re.findall(r"(lib\S+) => (/.*) \(", run("ldd", path)):
            if not RUNTIMES.match(name):
                libraries[name] = Path(found)
    for name, path in libraries.items():
        copy(path, folder / name)
    for path in [command, *folder.iterdir()]:
        run("strip", "--strip-unneeded", path)
        run("patchelf", "--set-rpath", "$ORIGIN/../lib", path)


def add_python(build: Path, bundle: Path) -> None:
    """The package, and all that its binding is compiled from, as it must fit the Python there."""
    copy(ROOT / "python" / "faltung", bundle / "python" / "faltung")
    binding = bundle / "python" / "binding"
    copy(ROOT / "python" / "src", binding)
    for name in ("docstrings.inc", "elementwise.inc"):
        copy(build / "python" / name, binding / name)
    for pattern in SHARED_HEADERS:
        for header in (ROOT / "src").glob(pattern):
            copy(header, binding / header.relative_to(ROOT / "src"))
    copy(ROOT / "include" / "faltung", bundle / "include" / "faltung")
    for name in "fmt", "dlpack":
        copy(Path("/usr/include") / name, bundle / "include" / name)
    spec = find_spec("nanobind")
    if spec is None or spec.origin is None:
        sys.exit("pack.py must run in the environment that has nanobind")
    nanobind = Path(spec.origin).parent
    copy(nanobind / "include" / "nanobind", bundle / "include" / "nanobind")
    copy(nanobind / "ext" / "robin_map" / "include" / "tsl", bundle / "include" / "tsl")
    copy(nanobind / "src", binding / "nanobind_sources")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a CMake build")
    parser.add_argument("bundle", type=Path, help="the folder to make")
    args = parser.parse_args()
    args.bundle.mkdir(parents=True)
    add_programs(args.build, args.bundle)
    add_python(args.build, args.bundle)
    for name in TESTS:
        copy(ROOT / "tests" / name, args.bundle / "tests" / name)
    for name in "check.py", "beside_pytorch.py":
        copy(Path(__file__).with_name(name), args.bundle / name)
    for name in "__init__.py", "networks.py":
        copy(ROOT / "bench" / name, args.bundle / "bench" / name)

    size = sum(path.stat().st_size for path in args.bundle.rglob("*") if path.is_file())
    modules = sorted(path.stem.split("_")[1] for path in args.bundle.glob("lib/libfaltung_*"))
    print(f"{args.bundle}: {size / 1e6:.1f} MB, with the modules {', '.join(modules)}")
    if size > MOST_BYTES:
        sys.exit(f"the bundle must stay under {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
