"""Operators that run between graphs: calls that could not be inlined, tables, and Python functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from numpy.typing import ArrayLike

from tfemu.delegate.graph import DType, EagerLayer
from tfemu.parsers.model import Array

CustomFunction: TypeAlias = Callable[[list[Array | None], bytes], Sequence[ArrayLike] | Array]


@dataclass(frozen=True)
class CallWhile(EagerLayer):
    condition: int
    body: int


@dataclass(frozen=True)
class CallIf(EagerLayer):
    """The first input chooses the branch, which gets the others."""

    then: int
    otherwise: int


@dataclass(frozen=True)
class Call(EagerLayer):
    subgraph: int


@dataclass(frozen=True)
class CallOnce(EagerLayer):
    subgraph: int


@dataclass(frozen=True)
class VarHandle(EagerLayer):
    """Every subgraph that names a variable gets the same handle."""

    container: str
    name: str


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
