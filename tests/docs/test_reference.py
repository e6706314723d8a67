"""Every public name is documented, and every link leads somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import faltung as ft

ROOT = Path(__file__).parents[2]


def public(scope, prefix=""):
    for name, value in vars(scope).items():
        if name.startswith("_") or inspect.ismodule(value):
            continue
        yield prefix + name, value
        if inspect.isclass(value):
            yield from public(value, f"{name}.")


@pytest.mark.parametrize("module", [ft, ft.nn, ft.optim], ids=lambda module: module.__name__)
def test_help_describes_everything_public(module):
    def is_described(value):
        # nanobind starts a function's docstring with its signatures.
        return any(line and ") -> " not in line for line in (value.__doc__ or "").splitlines())

    assert [name for name, value in public(module) if not is_described(value)] == []


def test_help_describes_keywords():
    assert "flip: Reverses the kernel" in ft.conv.__doc__
    assert "rank: The number of spatial axes" in ft.nn.Conv.__doc__


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text()))
    assert {name for name in dir(ft._core) if not name.startswith("_")} - listed == set()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)$", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
