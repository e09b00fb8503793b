"""Operators that run between graphs: calls that could not be inlined, tables, and Python functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from numpy.typing import ArrayLike

from tfemu.delegate.graph import DType, EagerLayer
from tfemu.parsers.model import Array

CustomFunction: TypeAlias = Callable[[list[Array | None], bytes], Sequence[ArrayLike] | Array]

UNASSIGNED = "it reads a variable before anything is assigned to it"


@dataclass(frozen=True)
class Fallback(EagerLayer):
    """Operators that LiteRT runs."""

    reasons: tuple[str, ...]
    is_late: bool = False
    """Whether the lowering refused only when it saw the true shapes or contents."""


@dataclass(frozen=True)
class CallWhile(EagerLayer):
    condition: int
    body: int

    @property
    def label(self) -> str:
        return "While"


@dataclass(frozen=True)
class CallIf(EagerLayer):
    """The first input chooses the branch, which gets the others."""

    then: int
    otherwise: int

    @property
    def label(self) -> str:
        return "If"


@dataclass(frozen=True)
class Call(EagerLayer):
    subgraph: int


@dataclass(frozen=True)
class CallOnce(EagerLayer):
    subgraph: int


@dataclass(frozen=True)
class VarHandle(EagerLayer):
    """Every subgraph that names a variable gets the same handle."""

    handle: int


@dataclass(frozen=True)
class ReadVariable(EagerLayer):
    pass


@dataclass(frozen=True)
class AssignVariable(EagerLayer):
    pass


@dataclass(frozen=True)
class Hashtable(EagerLayer):
    handle: int
    keys: DType


@dataclass(frozen=True)
class HashtableImport(EagerLayer):
    """Fills a table. Only the first import counts, and the first of equal keys."""


@dataclass(frozen=True)
class HashtableFind(EagerLayer):
    pass


@dataclass(frozen=True)
class HashtableSize(EagerLayer):
    pass


@dataclass(frozen=True)
class PythonOperator(EagerLayer):
    function: CustomFunction
    options: bytes
    present: tuple[bool, ...]
    """For each input, whether the model gives it."""
    dtypes: tuple[DType, ...]
    """Those of the outputs."""
