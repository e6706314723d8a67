"""`make bundle` gives a folder that needs nothing of the build."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_moved_bundle_runs_its_selftest(tmp_path):
    run(sys.executable, ROOT / "tools/bundle/pack.py", ROOT / "build/dev", tmp_path / "made")
    bundle = (tmp_path / "made").rename(tmp_path / "moved here")
    bare = {"cwd": tmp_path, "env": {"PATH": "/usr/bin:/bin"}}
    for program in [bundle / "bin" / "faltung", *bundle.glob("lib/libfaltung*")]:
        if program.name != "libfaltung_mpi.so":
            found = re.findall(r"(lib[^.]+)\S* => (.*)", run("ldd", program, **bare))
            outside = {name for name, path in found if not path.startswith(str(bundle))}
            assert outside <= {"libc", "libm", "libpthread", "libgcc_s", "libstdc++"}, program
    # Compiling the binding is slow, so only look for the headers that it would need.
    binding = bundle / "python" / "binding"
    for source in [*binding.glob("*.cc"), *binding.glob("*.h"), *binding.glob("*/*.h")]:
        if source.parent.name != "nanobind_sources":
            for header in re.findall(r'#include "(.+)"', source.read_text()):
                assert (binding / header).exists(), source
    printed = run(sys.executable, bundle / "check.py", "cpu", **bare)
    assert len(re.findall(r"^ok: \d+ cases", printed, re.MULTILINE)) == 4
    assert "skipped bench, which needs PyTorch" in printed
    assert (tmp_path / "report.txt").read_text() == printed
