"""How `pickle` and `copy.deepcopy` take Faltung's objects apart and make them again.

A layer or an optimiser is made again by the call that made it, and is then given its state. A
parameter that one of them owns travels as a reference to that owner. So a network and its optimiser
that are copied together still share their parameters.
"""

import copy
import copyreg
from collections.abc import Callable
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from . import _core
from ._closures import Call, portable
from ._core import Model, Parameter, Random, Tensor, parameter

core: Any = _core
Reduced = tuple[Callable[..., Any], tuple[Any, ...]]

_arguments: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
# An object's state can be read only once its constructor has returned.
_unread: WeakSet[Any] = WeakSet()
# Python gets a new object for a parameter each time, so these go by the parameter's hash.
_owners: WeakValueDictionary[int, Any] = WeakValueDictionary()
_loose: WeakValueDictionary[int, "_Loose"] = WeakValueDictionary()


def remember(made: Any, **arguments: Any) -> None:
    _arguments[made] = arguments


def remember_call(made: Any, values: list[Any]) -> None:
    arguments = dict(zip(made._keywords, values, strict=True))
    # These would only be kept alive: a copy gets its state and its groups in other ways.
    for unused in arguments.keys() & {"rng", "params"}:
        arguments[unused] = None
    _arguments[made] = {k: copy.copy(v) if type(v) is list else v for k, v in arguments.items()}
    if not isinstance(made, core.optim.Optimizer):
        _unread.add(made)


def _source(owner: Any) -> Random | None:
    if isinstance(owner, core.nn.Dropout):
        rng: Random = core._dropout_rng(owner)
        return rng
    return owner if isinstance(owner, Random) else None


def _state(owner: Any) -> list[Parameter]:
    source = _source(owner)
    return [source.state] if source else list(core._own_state(owner))


def _state_at(owner: Any, position: int) -> Parameter:
    return _state(owner)[position]


def _same(value: Any) -> Any:
    return value


def _make_parameter(value: Any, name: str, dtype: Any) -> Parameter:
    return parameter(value, name, dtype)


class _Loose:
    """Stands for a parameter that has no owner, as one object however often it is met."""

    def __init__(self, x: Parameter) -> None:
        self.x = x

    def __reduce__(self) -> Reduced:
        return _make_parameter, (self.x.value, self.x.name, self.x.dtype)


def reduce_parameter(x: Parameter) -> Reduced:
    for owner in list(_unread):
        _owners.update({hash(each): owner for each in _state(owner)})
        _unread.discard(owner)
    if (owner := _owners.get(hash(x))) is not None:
        return _state_at, (owner, _state(owner).index(x))
    return _same, (_loose.setdefault(hash(x), _Loose(x)),)


def _make(kind: Any, arguments: dict[str, Any]) -> Any:
    """The constructor of a subclass may take anything, so only Faltung's own is called."""
    made = kind.__new__(kind)
    own = next(base for base in kind.__mro__ if "_keywords" in vars(base))
    own.__init__(made, **arguments)
    return made


def _make_owner(kind: Any, arguments: dict[str, Any], values: list[Any], streams: int) -> Any:
    # Without a source of its own, the copy would shift the seeds of all later layers.
    owner = _make(kind, arguments | ({"rng": Random(0)} if "rng" in arguments else {}))
    for x, value in zip(_state(owner), values, strict=True):
        x.value = value
    if source := _source(owner):
        core._set_streams(source, streams)
    return owner


def _reduce_owner(owner: Any, arguments: dict[str, Any]) -> Reduced:
    source = _source(owner)
    values = [x.value for x in _state(owner)]
    return _make_owner, (type(owner), arguments, values, core._streams(source) if source else 0)


def reduce_random(rng: Random) -> tuple[Any, ...]:
    return *_reduce_owner(rng, {"seed": 0, "name": rng.state.name}), getattr(rng, "__dict__", None)


def reduce_layer(layer: Any) -> tuple[Any, ...]:
    arguments = _arguments[layer]
    if isinstance(layer, core.nn.Sequential):
        added = {name: value for name, value in vars(layer).items() if name != "_layers"}
        return type(layer), (portable(arguments["layers"]),), added
    if type(layer) is core.nn.Layer:
        return type(layer), portable(tuple(arguments.values()))
    return _reduce_owner(layer, arguments)


def _make_optimizer(kind: Any, arguments: dict[str, Any], state: list[Any]) -> Any:
    optimizer = _make(kind, arguments)
    core._load_optimizer_state(optimizer, state)
    return optimizer


def reduce_optimizer(optimizer: Any) -> tuple[Any, ...]:
    arguments = _arguments[optimizer] | {"params": core._optimizer_groups(optimizer), "lr": 1}
    state = core._optimizer_state(optimizer)
    attributes = getattr(optimizer, "__dict__", None)
    return _make_optimizer, (type(optimizer), arguments, state), attributes


def _make_schedule(maker: str, keywords: dict[str, Any]) -> Any:
    return getattr(core.optim, maker)(**keywords)


def reduce_schedule(schedule: Any) -> Reduced:
    return _make_schedule, (schedule._maker, schedule._keywords)


def _make_tensor(values: Any, dtype: str, device: str) -> Tensor:
    return Tensor(values, dtype).to(device)


def reduce_tensor(tensor: Tensor) -> Reduced:
    return _make_tensor, (tensor.numpy(), tensor.dtype.name, tensor.device)


def _make_model(parts: dict[str, Any]) -> Any:
    return core._model_of(parts)


def reduce_model(model: Model) -> Reduced:
    return _make_model, (core._model_parts(model),)


def _reduce_function(function: Any) -> Reduced:
    return getattr, (Call(import_module, function.__module__), function.__name__)


# Such as relu, which networks hold as layers.
copyreg.pickle(type(parameter), _reduce_function)
