"""Runs clang-tidy on every source of a CMake build.

Most of clang-tidy's time goes to the standard headers, so the sources of one folder that share
their flags are checked as one translation unit. Those whose private names clash are set apart.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
FOLDERS = ["include", "src", "cli", "examples", "bench", "python", "tests"]
# Highway would include a file once for each instruction set, with the same findings each time.
EXTRA_FLAGS = ["-w", "-DHWY_COMPILE_ONLY_STATIC"]


@dataclass(frozen=True)
class Batch:
    sources: list[Path]
    flags: tuple[str, ...]


def is_ours(source: Path) -> bool:
    """Whether we wrote it, or it is CMake's concatenation of files that we wrote."""
    return source.parent.name == "Unity" or any(source.is_relative_to(ROOT / f) for f in FOLDERS)


def batches(build: Path) -> list[Batch]:
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if not is_ours(source):
            continue
        # The precompiled header would hide both findings in it and includes that are missing.
        words = shlex.split(re.sub(r"-Winvalid-pch -include \S+", "", entry["command"]))
        flags = tuple(w for w in words[1 : words.index("-o")] if not w.startswith("-O"))
        # Tests are small and their headers large, so all folders go together.
        folder = ROOT / "tests" if source.is_relative_to(ROOT / "tests") else source.parent
        alone = "foreach_target.h" in source.read_text()
        groups[source if alone else folder, flags].append(source)
    return [Batch(sorted(sources), flags) for (_, flags), sources in groups.items()]


def run(tool: list[str], batch: Batch, *options: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        unit.writelines(f'#include "{source}"  // NOLINT\n' for source in batch.sources)
        unit.flush()
        command = [*tool, unit.name, "--", *batch.flags, *EXTRA_FLAGS, *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def separate(batch: Batch) -> list[Batch]:
    """The batch in parts that each compile as one unit."""
    if len(batch.sources) == 1:
        return [batch]
    # clang-tidy refuses to run with no check, so it gets a cheap one.
    parse = ["clang-tidy-19", "--config={Checks: '-*,misc-misleading-bidirectional'}"]
    result = run(parse, batch, "-ferror-limit=0")
    if result.returncode == 0:
        return [batch]
    named = set(re.findall(r"(?m)^(.+?):\d+:\d+: error", result.stdout))
    clashing = [source for source in batch.sources if str(source) in named]
    if len(clashing) in (0, len(batch.sources)):
        clashing = batch.sources[::2]
    rest = [source for source in batch.sources if source not in clashing]
    return separate(replace(batch, sources=rest)) + separate(replace(batch, sources=clashing))


def findings(batch: Batch) -> str:
    ours = f"^{re.escape(str(ROOT))}/({'|'.join(FOLDERS)})/"
    tidy = ["clang-tidy-19", "--quiet", f"--config-file={CONFIG}", f"--header-filter={ours}"]
    results = [run(tidy, part) for part in separate(batch)]
    return "".join(r.stdout + r.stderr for r in results if r.returncode != 0)


def fingerprint(batch: Batch) -> str:
    """Changes whenever the batch's findings may, short of an upgrade of the system."""
    headers = sorted(path for folder in FOLDERS for path in (ROOT / folder).rglob("*.h"))
    included = [
        Path(name)
        for source in batch.sources
        for name in re.findall(r'#include "(/.+)"', source.read_text())
    ]
    digest = hashlib.sha256(repr(batch).encode())
    for path in [CONFIG, Path(__file__), *headers, *batch.sources, *included]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    passed = args.build / "tidy"
    passed.mkdir(exist_ok=True)

    def check(batch: Batch) -> bool:
        stamp = passed / fingerprint(batch)
        if not stamp.exists() and (report := findings(batch)):
            print(report, flush=True)
            return False
        stamp.touch()
        return True

    with ThreadPoolExecutor(args.jobs) as pool:
        return 0 if all(list(pool.map(check, batches(args.build)))) else 1


if __name__ == "__main__":
    sys.exit(main())
