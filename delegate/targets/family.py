"""What a target's package gives the catalogue: a name, options, and how to build it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tfemu.delegate.arithmetic import Arithmetic
from tfemu.delegate.targets.target import PRECISIONS, Target
from tfemu.errors import InputError
from tfemu.parsers.names import match

OptionParser: TypeAlias = Callable[[str], Any]


@dataclass(frozen=True)
class Family:
    """How to build a target. Each option given becomes a keyword argument of `build`."""

    name: str
    build: Callable[..., Target]
    options: Mapping[str, OptionParser] = field(default_factory=dict)
    versions: tuple[str, ...] = ()
    """If there is a choice, the releases that `build` takes as `version`."""
    sizes: tuple[str, ...] = ()
    """What may follow the name after a hyphen. It is an option like the others, named `size`."""
    arithmetics: tuple[Arithmetic, ...] = ()
    """Those that a user's file may ask for by name."""
    listed_values: tuple[str, ...] = ()
    """Values that an option takes a list of, so that a comma before one does not start another target."""


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InputError(f"expected a whole number from 0, not {text!r}")
    return int(text)


def flag(text: str) -> bool:
    return match(text, ("true", "false", "1", "0"), "value") in ("true", "1")


def precision_name(text: str) -> str:
    return match(text, PRECISIONS, "precision")
