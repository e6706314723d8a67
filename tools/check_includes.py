"""Checks that includes point one way, by the table below."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CORE = ["graph/", "ops/", "functions/", "passes/", "runtime/"]

# What the files of a folder may include from src/, besides each other and the public headers. The
# longest path that fits a file applies, and a folder may name only those above it.
ALLOWED = {
    "include/": [],
    "src/graph/": [],
    "src/ops/": CORE[:1],
    "src/functions/": CORE[:2],
    "src/passes/": CORE[:3],
    "src/runtime/": CORE[:4],
    "src/modules/": ["graph/"],
    "src/io/": ["graph/", "modules/"],
    "src/io/tiff/": ["io/raster.h"],
    "src/cpu/simd/": ["graph/", "ops/"],
    "src/cpu/": CORE,
    "src/gpu/": [*CORE, "io/file.h", "io/atomic_file.h", "modules/"],
    "src/gpu/opencl/": ["graph/", "gpu/driver.h"],
    "src/gpu/cuda/": ["graph/", "gpu/driver.h"],
    "src/mpi/": ["graph/", "ops/communicator.h"],
    "src/selftest/": CORE,
    "src/train/": ["graph/", "ops/", "functions/loop.h", "io/"],
    "src/onnx/": [*CORE, "io/"],
    "src/quantize/": [*CORE, "onnx/"],
    "src/group/": [*CORE, "modules/"],
    "src/devices/": [*CORE, "cpu/", "gpu/", "selftest/"],
    "src/c/": [],
    "python/src/": [
        "graph/check.h",
        "graph/element_types.h",
        "graph/node.h",
        "runtime/float_mode.h",
    ],
    "cli/": [],
    "examples/": [],
}


def violations(path: Path) -> Iterator[str]:
    name = path.relative_to(ROOT).as_posix()
    folder = max((each for each in ALLOWED if name.startswith(each)), key=len, default=None)
    if folder is None:
        yield f"{name}: its folder is not in {Path(__file__).name}"
        return
    own = folder.removeprefix("src/")
    for header in re.findall(r'(?m)^#include [<"](.+)[>"]', path.read_text()):
        is_internal = (ROOT / "src" / header).exists() or header.startswith("../")
        if is_internal and not header.startswith((*ALLOWED[folder], own)):
            yield f"{name}: {folder} may not include {header}"


def main() -> int:
    folders = {name.partition("/")[0] for name in ALLOWED}
    files = [
        path
        for folder in sorted(folders)
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".cc", ".h")
    ]
    found = [violation for path in files for violation in violations(path)]
    sys.stdout.writelines(f"{line}\n" for line in found)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
