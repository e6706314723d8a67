"""The dictionary of a layer's parameters."""

from collections.abc import Mapping
from typing import Any

from ._core import Error, Parameter


class Parameters(dict[str, Parameter]):
    """A dict that refuses a merge which would drop a parameter, and so leave it untrained."""

    def update(self, *args: Any, **kwargs: Parameter) -> None:
        other = dict(*args, **kwargs)
        for name, parameter in other.items():
            if parameter not in {self.get(name, parameter)}:
                raise Error(
                    f'both have a parameter "{name}", and merging them would drop one; '
                    "use nn.Sequential(a, b).parameters, or a list of their values"
                )
        super().update(other)

    def copy(self) -> "Parameters":
        return Parameters(self)

    def __ior__(self, other: Any) -> "Parameters":  # type: ignore[override, misc]
        self.update(other)
        return self

    def __or__(self, other: Mapping[str, Parameter]) -> "Parameters":  # type: ignore[override]
        return self.copy().__ior__(other)

    def __ror__(self, other: Mapping[str, Parameter]) -> "Parameters":  # type: ignore[override]
        return Parameters(other).__ior__(self)
