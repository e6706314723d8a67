"""Builds the self-contained wheel: make_wheel.py BUILD_FOLDER OUTPUT_FOLDER.

auditwheel copies in the libraries that Faltung links. The notices of those, and of every library
whose headers the compiler read, then come from the packages that installed them.
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from scikit_build_core.build import build_wheel

# These stay the system's. Two must match their drivers or launcher, and libtiff needs seven more.
SYSTEM_LIBRARIES = ["libOpenCL.so.*", "libmpi.so.*", "libtiff.so.*"]
# Debian's source packages whose headers ask for no notice, or only declare one of those libraries.
SYSTEM_SOURCES = re.compile(r"gcc-.*|glibc|linux|openmpi|python3.*|tiff")
SOURCE_FOLDERS = ["cli", "include", "python", "src"]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def outside_headers(build: Path) -> set[Path]:
    """Every file that the compiler read, other than the project's own, NVIDIA's and Python's."""
    names = set(re.findall(r"^ +(.+)$", run("ninja", "-C", build, "-t", "deps"), re.MULTILINE))
    paths = {(build / name).resolve() for name in names}
    # NVIDIA's headers only declare what the cuda module finds at run time.
    nvidia = [path.parent for path in paths if path.name == "cuda.h"]
    # The interpreter's only declare it too, and no Debian package may own them.
    python = Path(sysconfig.get_path("include")).resolve()
    folders = [build, *(Path(name).resolve() for name in SOURCE_FOLDERS), *nvidia, python]
    return {
        path
        for path in paths
        if not any(map(path.is_relative_to, folders)) and not path.name.startswith("cudnn")
    }


def python_notices(headers: set[Path]) -> Iterator[tuple[str, str]]:
    """Takes the headers that Python packages installed out of the set."""
    for package in metadata.distributions():
        files = package.files or []
        used = headers & {Path(file.locate()).resolve() for file in files}
        if not used:
            continue
        headers -= used
        texts = [file.read_text() for file in files if "LICEN" in file.name.upper()]
        if not texts:
            raise SystemExit(f"the Python package {package.name} has no licence file")
        yield package.name, "\n".join(texts)
        # nanobind carries this library, whose licence is only at the top of its headers.
        for header in used:
            if header.name == "robin_map.h":
                yield "robin-map", header.read_text().partition("#ifndef")[0]


def debian_notices(patterns: list[str]) -> Iterator[tuple[str, str]]:
    """dpkg fails if no package owns one of the files."""
    owners = {line.partition(":")[0] for line in run("dpkg", "--search", *patterns).splitlines()}
    for package in owners:
        # A library and its headers are two packages, with one source.
        source = run("dpkg-query", "--show", "--showformat=${source:Package}\n", package).split()[0]
        if SYSTEM_SOURCES.fullmatch(source):
            continue
        text = Path("/usr/share/doc", package, "copyright").read_text()
        # Debian leaves out the common licences, and gives their paths.
        common = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text)))
        licences = [f"{path}:\n\n{Path(path).read_text()}" for path in common]
        yield source, "\n".join([text, *licences])


def add_notices(wheel: Path, build: Path) -> None:
    headers = outside_headers(build)
    notices = dict(python_notices(headers))
    # auditwheel renames libfmt.so.9.1.0 to libfmt-<hash>.so.9.1.0.
    libraries = [re.sub(r"-\w{8}\.so", ".so", file.name) for file in wheel.glob("*.libs/*")]
    notices.update(debian_notices([*map(str, headers), *(f"*/{name}" for name in libraries)]))
    (info,) = wheel.glob("*.dist-info")
    folder = info / "licenses" / "third-party"
    folder.mkdir(parents=True)
    for name, text in notices.items():
        (folder / f"{name}.txt").write_text(text)


def main() -> None:
    build, output = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        plain = work / build_wheel(name, {"build-dir": str(build)})
        excluded = [f"--exclude={pattern}" for pattern in SYSTEM_LIBRARIES]
        run("auditwheel", "repair", *excluded, "--wheel-dir", work / "repaired", plain)
        (repaired,) = (work / "repaired").iterdir()
        run("wheel", "unpack", "--dest", work / "unpacked", repaired)
        (unpacked,) = (work / "unpacked").iterdir()
        add_notices(unpacked, build)
        output.mkdir(exist_ok=True)
        print(run("wheel", "pack", "--dest-dir", output, unpacked), end="")


if __name__ == "__main__":
    main()
