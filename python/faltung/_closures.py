"""Copying a layer's function together with the layers and parameters that it reads.

`pickle` finds a function by its name, and `copy.deepcopy` shares it. Either way, a copy of a
residual block would go on calling the original's parts.
"""

import copy
import dis
import marshal
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from . import _core
from ._core import Error, Expr, Parameter, Random, constant, function


class Call:
    """Stands for the result of a call, which the copy holds in its place."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self.make, self.arguments = make, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, self.arguments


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


def _new_function(code: CodeType, names: dict[str, Any]) -> FunctionType:
    return FunctionType(code, names, closure=tuple(CellType() for _ in code.co_freevars))


def _unpickle_function(python: str, code: bytes, module: str) -> FunctionType:
    if python != sys.implementation.cache_tag:
        raise Error(f"a layer's function was pickled by {python}, and no other Python can run it")
    return _new_function(marshal.loads(code), dict(vars(import_module(module))))


def _fill_function(f: FunctionType, held: tuple[Any, ...]) -> None:
    names, cells, f.__defaults__, f.__kwdefaults__ = held
    f.__globals__.update(names)
    for cell, value in zip(f.__closure__ or (), cells, strict=True):
        cell.cell_contents = value


class _Function:
    """Stands for a function. The copy exists before it is filled, since it may call itself."""

    def __init__(self, f: FunctionType, seen: dict[int, Any]) -> None:
        self.f, self.seen = f, seen

    def held(self, all_globals: bool) -> tuple[Any, ...]:
        f = self.f
        names = {k: v for k, v in _read_globals(f).items() if all_globals or _holds_state(v)}
        return tuple(portable([names, _cells(f), f.__defaults__, f.__kwdefaults__], self.seen))

    def __deepcopy__(self, memo: dict[int, Any]) -> FunctionType:
        held, names = self.held(all_globals=False), self.f.__globals__
        made = memo[id(self)] = _new_function(self.f.__code__, dict(names) if held[0] else names)
        _fill_function(made, copy.deepcopy(held, memo))
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        module = self.f.__globals__["__name__"]
        code = sys.implementation.cache_tag, marshal.dumps(self.f.__code__), module
        # The receiver has the same modules, but its own main program.
        held = self.held(all_globals=module == "__main__")
        return _unpickle_function, code, held, None, None, _fill_function


def _refuse_hidden_state(value: Any) -> None:
    """An object is copied in Python's own way, which shares its class and its functions."""
    owner = value.__self__ if isinstance(value, MethodType) else value
    called = value.__func__ if isinstance(value, MethodType) else vars(type(value)).get("__call__")
    functions = [
        each for each in getattr(owner, "__dict__", {}).values() if type(each) is FunctionType
    ]
    of_class = [each for each in vars(type(owner)).values() if type(each) is not FunctionType]
    if _holds_state([called, functions, of_class]):
        raise TypeError(
            f"cannot copy a layer that calls a {type(owner).__name__}, which reaches layers or "
            "parameters through a global, its class or a stored function; "
            "keep them as its attributes"
        )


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


def portable(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """What to pickle or copy in place of the value."""
    seen = {} if seen is None else seen
    if type(value) in (list, tuple):
        return type(value)(portable(each, seen) for each in value)
    if type(value) in (dict, OrderedDict):
        return type(value)((key, portable(each, seen)) for key, each in value.items())
    if isinstance(value, ModuleType):
        return Call(import_module, value.__name__)
    if isinstance(value, Expr) and not isinstance(value, Parameter):
        return _as_constant(value)
    if isinstance(value, partial):
        return Call(_make_partial, *portable((value.func, value.args, value.keywords), seen))
    if isinstance(value, FunctionType):
        has_name = getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
        if has_name and not _holds_state(value):
            return value
        return seen.setdefault(id(value), _Function(value, seen))
    if not isinstance(value, type):
        _refuse_hidden_state(value)
    return value


def _make_partial(f: Callable[..., Any], arguments: Any, keywords: Any) -> Callable[..., Any]:
    return partial(f, *arguments, **keywords)
