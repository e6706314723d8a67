"""Copying a layer's function together with the layers and parameters that it reads.

`pickle` finds a function by its name, and `copy.deepcopy` shares it. Either way, a copy of a
residual block would go on calling the original's parts.
"""

import dis
import marshal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from . import _core
from ._core import Error, Expr, Parameter, Random, constant, function


class Call:
    """Stands for the result of a call, which the copy holds in its place."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self.make, self.arguments = make, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, self.arguments


class _Globals:
    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def __deepcopy__(self, memo: Any) -> dict[str, Any]:
        return self.names

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (Call(import_module, self.names["__name__"]),)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _read_globals(f: FunctionType) -> dict[str, Any]:
    return {name: f.__globals__[name] for name in set(_global_names(f.__code__)) & {*f.__globals__}}


def _cells(f: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in f.__closure__ or ()]


def _holds_state(value: Any) -> bool:
    layer = vars(_core)["nn"].Layer
    seen, pending = {}, [value]
    while pending:
        each = pending.pop()
        if isinstance(each, layer | Expr | Random | _core.Model):
            return True
        if id(each) in seen or isinstance(each, type | ModuleType):
            continue
        seen[id(each)] = each
        if isinstance(each, FunctionType):
            pending += [*_read_globals(each).values(), *_cells(each), each.__defaults__]
        elif isinstance(each, partial):
            pending += [each.func, each.args, each.keywords]
        elif isinstance(each, list | tuple | dict):
            pending += each.values() if isinstance(each, dict) else each
        else:
            pending.append(getattr(each, "__dict__", None))
    return False


def _make_function(
    python: str, code: bytes, names: dict[str, Any], own: dict[str, Any], *rest: Any
) -> FunctionType:
    if python != sys.implementation.cache_tag:
        raise Error(f"a layer's function was pickled by {python}, and no other Python can run it")
    cells, defaults, keywords = rest
    closure = tuple(map(CellType, cells))
    f = FunctionType(marshal.loads(code), names | own if own else names, None, defaults, closure)
    f.__kwdefaults__ = keywords
    return f


def _by_value(f: FunctionType) -> Call:
    own = {name: value for name, value in _read_globals(f).items() if _holds_state(value)}
    code = sys.implementation.cache_tag, marshal.dumps(f.__code__), _Globals(f.__globals__)
    held = own, _cells(f), f.__defaults__, f.__kwdefaults__
    return Call(_make_function, *code, *portable(held))


def _make_constant(value: Any) -> Expr:
    return constant(value, value.dtype)


def _as_constant(x: Expr) -> Call:
    try:
        compute = function([], x, device="reference")
        if not compute.state:
            return Call(_make_constant, compute())
    except Error:
        pass
    raise TypeError(
        f"cannot copy a layer whose function reads {x!r}, which was computed outside it; "
        "compute it inside the function"
    )


def portable(value: Any) -> Any:
    """What to pickle or copy in place of the value."""
    if type(value) in (list, tuple):
        return type(value)(map(portable, value))
    if type(value) is dict:
        return {key: portable(each) for key, each in value.items()}
    if isinstance(value, ModuleType):
        return Call(import_module, value.__name__)
    if isinstance(value, Expr) and not isinstance(value, Parameter):
        return _as_constant(value)
    if isinstance(value, partial):
        return Call(_make_partial, *portable((value.func, value.args, value.keywords)))
    if isinstance(value, FunctionType):
        has_name = getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
        return value if has_name and not _holds_state(value) else _by_value(value)
    return value


def _make_partial(f: Callable[..., Any], arguments: Any, keywords: Any) -> Callable[..., Any]:
    return partial(f, *arguments, **keywords)
