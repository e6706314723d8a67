"""Every name, keyword, flag and JSON key of any release is still there. Additions are fine."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import surface
from programs import RELEASES

import faltung as ft

ROOT = Path(__file__).parents[2]

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def assert_all_kept(path, is_kept):
    broken = [line for line in path.read_text().splitlines() if not is_kept(line)]
    assert not broken, "\n".join(["gone or changed:", *broken])


def ways_to_pass(signature):
    """Each position, keyword and default that a call may rely on, and the required arguments."""
    tree = surface.parse(signature)
    positional = tree.posonlyargs + tree.args
    defaults = [None] * (len(positional) - len(tree.defaults)) + tree.defaults + tree.kw_defaults
    ways, required = set(), []
    for i, (arg, default) in enumerate(zip(positional + tree.kwonlyargs, defaults, strict=True)):
        own = {i} if arg in positional else set()
        if arg not in tree.posonlyargs and arg.arg != "self":
            own.add(arg.arg)
        ways |= own
        if len(own) == 2:
            ways.add((i, arg.arg, "are one argument"))
        if default is None:
            required.append(own)
        else:
            ways |= {(way, ast.unparse(default)) for way in own}
    if tree.vararg:
        ways.add(("*", len(positional)))
    if tree.kwarg:
        ways.add("**")
    return ways, required


def accepts_the_calls_of(new, old):
    (new_ways, new_required), (old_ways, old_required) = ways_to_pass(new), ways_to_pass(old)
    always_given = set().union(*old_required)
    return old_ways <= new_ways and all(ways & always_given for ways in new_required)


def is_still_offered(line):
    name = re.match(r"[\w.]+", line)[0]
    try:
        present = surface.describe(name)
    except (AttributeError, ImportError):
        return False
    old = line.removeprefix(name)
    if not old.startswith("("):
        return line == name or line in present
    signatures = [each.removeprefix(name) for each in present if each.startswith(f"{name}(")]
    return any(accepts_the_calls_of(new, old) for new in signatures)


@each_release
def test_python_names_and_signatures(release):
    assert_all_kept(release / "python.txt", is_still_offered)


@pytest.mark.parametrize(
    ("new", "is_accepted"),
    [
        ("(x, /, y, axis=0, *, keep=False)", True),
        ("(a, y, axis=0, more=1, keep=False, **rest)", True),
        ("(x, /, z, axis=0, *, keep=False)", False),
        ("(x, /, y, axis=1, *, keep=False)", False),
        ("(x, /, y, axis, *, keep=False)", False),
        ("(x, /, y, more=0, axis=0, *, keep=False)", False),
        ("(y, x, axis=0, *, keep=False)", False),
        ("(x, y, /, axis=0, *, keep=False)", False),
        ("(x, /, y, *, axis=0, keep=False)", False),
        ("(x, /, y, axis=0)", False),
        ("(x, /, y, axis=0, *, keep=False, more)", False),
    ],
)
def test_which_changes_of_a_signature_count_as_breaks(new, is_accepted):
    assert accepts_the_calls_of(new, "(x, /, y, axis=0, *, keep=False)") == is_accepted


def test_python_keyword_values():
    """Signatures do not show these, so a release adds its new ones here."""
    x, w = ft.input("x", (2, 2, 4, 4)), ft.input("w", (2, 2, 3, 3))
    indices = ft.input("indices", (2, 2, 4, 4), "int64")
    grid = ft.input("grid", (2, 3, 3, 2))
    for mode in "constant", "edge", "reflect", "wrap":
        ft.pad(x, 1, mode)
    for mode in "replace", "add", "multiply", "minimum", "maximum":
        ft.put_along_axis(x, indices, 1, 0, mode=mode)
    for padding in "valid", "half", "full", "same", "causal":
        ft.conv(x, w, padding=padding)
    for algorithm in "auto", "direct", "gemm", "winograd", "winograd_fp16", "fft", "cudnn":
        ft.conv(x, w, algorithm=algorithm)
    for mode in "nearest", "linear", "cubic":
        ft.resize(x, scale=2, mode=mode)
        ft.grid_sample(x, grid, mode=mode)
    for coordinates in "half_pixel", "asymmetric", "align_corners":
        ft.resize(x, scale=2, coordinates=coordinates)
    for rounding in "round_prefer_floor", "round_prefer_ceil", "floor", "ceil":
        ft.resize(x, scale=2, rounding=rounding)
    for mode in "zeros", "border", "reflection":
        ft.grid_sample(x, grid, padding_mode=mode)
    for layout in "bc01", "b01c", "c01b":
        ft.prob_max_pool(x, 2, layout=layout)
    for init in "kaiming_normal", "kaiming_uniform", "xavier_normal", "xavier_uniform", "zeros":
        ft.nn.Linear(2, 2, init=init)
    for math in "strict", "default", "fast":
        ft.function([x], x, math=math)


@each_release
def test_subcommands_and_flags(release):
    flags = set(surface.flag_lines())
    assert_all_kept(release / "flags.txt", lambda line: line in flags)


@each_release
def test_json_keys(release, tmp_path):
    keys = surface.json_lines(shutil.copytree(release, tmp_path / "copy"))
    assert_all_kept(release / "json.txt", lambda line: line in keys)


@each_release
def test_a_program_that_uses_the_whole_cpp_api_builds(release, tmp_path):
    """It also runs, to compare the defaults of the option structs."""
    libraries = Path(shutil.which("faltung")).resolve().parent
    compiler = ["g++", "-std=c++20", f"-I{ROOT / 'include'}", "-xc++", release / "cpp.txt"]
    linker = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lfaltung", "-o", tmp_path / "uses"]
    subprocess.run([*compiler, *linker], check=True)
    subprocess.run([tmp_path / "uses"], check=True)
