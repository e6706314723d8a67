"""What Faltung's functions accept, for type annotations."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypeAlias

import numpy.typing

from ._core import Expr, Size, Tensor


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> object: ...


ArrayLike: TypeAlias = numpy.typing.ArrayLike | SupportsDLPack | Tensor
Sample: TypeAlias = ArrayLike | tuple[ArrayLike, ...] | Mapping[str, ArrayLike]
DTypeLike: TypeAlias = numpy.typing.DTypeLike
ExprLike: TypeAlias = Expr | Size | ArrayLike
SizeLike: TypeAlias = int | str | Size
ShapeLike: TypeAlias = SizeLike | Sequence[SizeLike]
PaddingLike: TypeAlias = (
    Literal["valid", "half", "full", "same", "causal"]
    | int
    | Sequence[SizeLike | tuple[SizeLike, SizeLike]]
)
