"""The generated type stubs."""

import ast
import re
from pathlib import Path

import pytest

import faltung as ft

X = ft.input("x", (1, 1, 4, 4))


def literal(function, option):
    stubs = ast.parse(Path(ft.__file__).with_name("_core.pyi").read_text())
    (found,) = (each for each in stubs.body if getattr(each, "name", "") == function)
    arguments = found.args.args + found.args.kwonlyargs
    (annotation,) = (each.annotation for each in arguments if each.arg == option)
    assert annotation.value.id == "Literal"
    return list(ast.literal_eval(annotation.slice))


@pytest.mark.parametrize(
    ("function", "arguments", "option"),
    [
        ("function", ([X], X), "math"),
        ("selftest", (), "math"),
        ("conv", (X, X), "algorithm"),
        ("prob_max_pool", (X, 2), "layout"),
        ("pad", (X, 1), "mode"),
        ("resize", (X, (2, 2)), "rounding"),
    ],
)
def test_a_string_option_is_a_literal_of_the_values_that_it_takes(function, arguments, option):
    with pytest.raises(ft.Error, match="is not one of") as refusal:
        getattr(ft, function)(*arguments, **{option: "other"})
    assert literal(function, option) == re.search("one of: (.*)", str(refusal.value))[1].split(", ")
