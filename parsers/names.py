"""Matching the names that people type: letter case is ignored, and a near miss gets a suggestion."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from tfemu.errors import InputError

_MOST_TO_LIST = 20
_LEAST_LIKENESS = 0.62  # "micro" suggests tflite-micro, and "rknpu" does not suggest gpu.


def match(typed: str, names: Iterable[str], kind: str) -> str:
    """Return the one of `names` that was meant, or raise an error that calls it an unknown `kind`."""
    by_key = {_key(name): name for name in names}
    if _key(typed) not in by_key:
        raise InputError(f"unknown {kind} {typed!r}{suggestion(typed, by_key.values())}")
    return by_key[_key(typed)]


def suggestion(typed: str, names: Iterable[str], show: Callable[[str], str] = str) -> str:
    """Return the end of an error message: the nearest names, or else all of them if they are few."""
    by_key = {_key(name): show(name) for name in names}
    if close := get_close_matches(_key(typed), by_key, cutoff=_LEAST_LIKENESS):
        return f"; did you mean {listed([by_key[key] for key in close], 'or')}?"
    return f"; choose from {', '.join(by_key.values())}" if 0 < len(by_key) <= _MOST_TO_LIST else ""


def listed(words: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def _key(name: str) -> str:
    return name.strip().casefold().replace("-", "").replace("_", "").replace(" ", "")
