"""The shared objects export the public API, and nothing that could clash with another library."""

import re
import subprocess
import sys
from pathlib import Path

import faltung as ft

ROOT = Path(__file__).parents[2]
BIN = ROOT / "build/dev/bin"


def exports(path):
    """The names, without their arguments. A type's name stands for its type information."""
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", path]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {re.sub(r"^[a-z ]+ for |[(\[].*", "", line) for line in lines.splitlines()}


def test_the_library_exports_only_what_the_headers_declare():
    headers = "".join(path.read_text() for path in (ROOT / "include/faltung").glob("*.h"))
    code = re.sub(r"//.*", "", headers)
    named = set(re.findall(r"(?:struct|class) (\w+);", code))
    defined = set(re.findall(r"(?:struct|class) (\w+) [:{]", code))
    public = set(re.findall(r"\w+", code)) - (named - defined)

    def is_public(name):
        return name.startswith("faltung::") and public.issuperset(re.findall(r"\w+", name))

    names = exports(BIN / "libfaltung.so")
    assert {"faltung::conv", "faltung::Function::verify", "faltung::ShapeError"} <= names
    assert [name for name in names if not is_public(name)] == []


def test_the_c_library_exports_its_header():
    declared = re.findall(r"(faltung_\w+)\(", (ROOT / "include/faltung/c_api.h").read_text())
    assert {name for name in exports(BIN / "libfaltung-c.so") if "::" not in name} == set(declared)


def test_a_module_exports_one_function():
    for path in [*BIN.glob("libfaltung_*.so"), ft._core.__file__]:
        (entry,) = (name for name in exports(path) if not name.startswith("faltung::"))
        assert entry.startswith(("faltung_", "PyInit_"))


def test_the_package_imports_without_numpy():
    """pip's build imports it to write the stubs, in an environment that has no NumPy."""
    program = "import sys, faltung; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
