"""Shortening a long table of operators: a transformer's blocks mostly repeat, so one stands for the rest."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfemu.analysis.text import counted
from tfemu.parsers.modules import ModulePath

LONGEST_UNFOLDED = 100
_SHORTEST_LOOSE_BLOCK = 8


class Row(NamedTuple):
    subgraph: int
    module: ModulePath | None
    gist: Hashable
    """All that a reader would want to know of the row. Blocks fold only where this is the same throughout."""


@dataclass(frozen=True)
class Fold:
    """Blocks of one list, numbered in a row, that are each like an earlier one."""

    name: str
    first: int
    last: int
    like: int
    rows: int
    positions: tuple[int, ...] = field(default=(), compare=False)
    """Those of the rows that it hides."""

    @property
    def numbers(self) -> str:
        return f"[{self.first}]" + f" to [{self.last}]" * (self.last > self.first)

    def __str__(self) -> str:
        return f"{self.name}{self.numbers}: the same as [{self.like}], {counted(self.rows, 'operator')}"


def fold(rows: Sequence[Row], loosely: bool = False) -> list[int | Fold]:
    """Return the positions of the rows to show, with a Fold where the first of its rows would stand.

    `loosely` also folds a block whose every gist occurs in an earlier one. The first block of a transformer
    often has more rows than the others, since it holds the work that they share.
    """
    members = defaultdict(list)
    for position, row in enumerate(rows if len(rows) > LONGEST_UNFOLDED else ()):
        if row.module and row.module.block:
            members[row.subgraph, *row.module.block].append(position)

    first_like: dict[Hashable, int] = {}
    shown: dict[tuple[int, str], dict[int, set[Hashable]]] = defaultdict(dict)
    folds: dict[int, Fold] = {}
    open_folds: dict[tuple[int, str], int] = {}
    hidden: set[int] = set()
    for (subgraph, name, number), positions in sorted(members.items()):
        gists, like = tuple(rows[at].gist for at in positions), number
        if loosely and len(positions) >= _SHORTEST_LOOSE_BLOCK:
            like = next((n for n, known in shown[subgraph, name].items() if known.issuperset(gists)), number)
        like = first_like.setdefault((subgraph, name, gists), like)
        if like == number:
            shown[subgraph, name][number] = set(gists)
            continue
        hidden.update(positions)
        start = open_folds.get((subgraph, name))
        if start is not None and (folds[start].like, folds[start].last) == (like, number - 1):
            joined = (*folds[start].positions, *positions)
            folds[start] = replace(folds[start], last=number, rows=len(joined), positions=joined)
        else:
            open_folds[subgraph, name] = positions[0]
            folds[positions[0]] = Fold(name, number, number, like, len(positions), tuple(positions))
    return [folds.get(at, at) for at in range(len(rows)) if at in folds or at not in hidden]
