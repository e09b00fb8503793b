"""A dump in text: a device's serial log, or a C file of golden vectors.

Each tensor has a heading and then its values. What else the device printed is passed over. A tensor that is
cut or garbled is left out with a note, since a wrong value would blame a sound operator.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tfemu.errors import InputError
from tfemu.parsers.inputs import serial
from tfemu.parsers.model import Array, Subgraph, Tensor

_COMMENT = re.compile(r"/\*.*?\*/|(?<!\S)//[^\n]*", re.DOTALL)
_NUMBERED = re.compile(r"[\s\"]*(?:[\w*]+ +)*?\*?(?P<key>tensor[_ #-]?\d{1,9})\b(?P<rest>.*)", re.IGNORECASE)
_NAMED = re.compile(r"\s*(?P<key>[^\s=]*[^\s=:])\s*(?P<rest>[:=](?:\s.*)?|)")
_DECLARED = re.compile(r"bytes=(\d{1,12}) adler=([\da-f]{8})\b", re.IGNORECASE)
_MOST_NOTES = 5


@dataclass
class _Section:
    key: str
    index: int
    line: int
    declared: tuple[int, int] | None
    """The size and the checksum, where our own code has printed them."""
    is_array: bool
    lines: list[tuple[int, list[str] | None]] = field(default_factory=list)
    """Each line's number, and its words if it holds only numbers."""
    is_closed: bool = False


def read_log(
    text: str, subgraph: Subgraph, find: Callable[[str], int | None]
) -> tuple[dict[str, bytes | Array], list[str]]:
    """Return the whole tensors of one run by their keys, and notes on what was left out."""
    sections = list(_sections(text, find))
    # A short tensor in hex may have no letter, so the log's other tensors speak for it.
    is_hex = any(serial.are_hex(words or ()) for each in sections for _, words in each.lines)
    best: tuple[dict[str, bytes | Array], list[str]] = {}, []
    runs = _runs(sections, subgraph)
    for number, run in enumerate(runs, 1):
        contents, notes = {}, []
        for section in run:
            try:
                contents[section.key] = _content(section, subgraph.tensors[section.index], is_hex)
            except InputError as error:
                notes.append(f"{error}, so tensor {section.index} is left out")
        if number == 1 or len(contents) > len(best[0]):
            more = [f"{len(notes) - _MOST_NOTES:,} more tensors are left out"] * (len(notes) > _MOST_NOTES)
            chosen = [f"the log has {len(runs)} runs; the one from line {run[0].line} is used"] * (
                len(runs) > 1
            )
            best = contents, chosen + notes[:_MOST_NOTES] + more
    return best


def _sections(text: str, find: Callable[[str], int | None]) -> Iterator[_Section]:
    code = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), serial.without_prefixes(text))
    section = None
    for number, line in enumerate(code.split("\n"), 1):
        words = serial.words_of(line)
        heading = None if words is not None else _NUMBERED.match(line) or _NAMED.fullmatch(line)
        index = find(heading["key"]) if heading else None
        if heading and index is not None:
            yield from [section] if section else ()
            rest, declared = heading["rest"], _DECLARED.search(heading["rest"])
            stated = (int(declared[1]), int(declared[2], 16)) if declared else None
            section = _Section(heading["key"], index, number, stated, "{" in rest)
            # Values may follow a colon or an equals sign. A type or a shape may stand before it.
            line = "" if declared else re.sub(r"^.*[:=]|^[^:=]*$", "", rest)
            words = serial.words_of(line) or []
        if section and not section.is_closed:
            section.lines += [(number, words)] * (words != [])
            section.is_closed = section.is_array and "}" in line
    yield from [section] if section else ()


def _runs(sections: Sequence[_Section], subgraph: Subgraph) -> list[list[_Section]]:
    """Firmware loops, and a capture may begin in mid-run. Tensors of two runs must never be mixed."""
    if len({section.index for section in sections}) == len(sections):
        return [list(sections)] * bool(sections)
    turns = {index: turn for turn, each in enumerate(subgraph.operators) for index in each.outputs}
    runs: list[list[_Section]] = []
    for section in sections:
        is_earlier = runs and turns.get(section.index, -1) < turns.get(runs[-1][-1].index, -1)
        if not runs or is_earlier or any(each.index == section.index for each in runs[-1]):
            runs.append([])
        runs[-1].append(section)
    return runs


def _content(section: _Section, tensor: Tensor, log_is_hex: bool) -> bytes | Array:
    if section.declared:
        return _checked_bytes(section, *section.declared)
    words: list[str] = []
    stray, last = None, section.line
    for number, found in section.lines:
        is_hex = _is_hex(words, log_is_hex)
        if (
            found is None
            and words
            and serial.count_of(words, tensor, is_hex) == tensor.size
            and not section.is_array
        ):
            break
        stray = stray or (number if found is None else None)
        words, last = words + (found or []), number if found else last
    is_hex = _is_hex(words, log_is_hex)
    count = serial.count_of(words, tensor, is_hex)
    # A C array says where it ends, so its size may be one that depends on the data.
    if count != tensor.size and not (section.is_closed and stray is None):
        fault = (
            f"line {stray} is garbled"
            if stray and stray <= last + 1
            else f"line {last} ends after {count:,g} values"
        )
        raise InputError(f"{fault}, where {tensor.size:,} values were due")
    try:
        values = serial.from_hex(words, tensor) if is_hex else serial.from_decimal(words)
    except InputError as error:
        raise InputError(f"lines {section.line} to {last} are garbled: {error}") from None
    return values[:0] if not tensor.size else values


def _is_hex(words: Sequence[str], log_is_hex: bool) -> bool:
    return serial.are_hex(words) or (log_is_hex and all(word.isdecimal() for word in words))


def _checked_bytes(section: _Section, size: int, checksum: int) -> bytes:
    data, stray, last = b"", None, section.line
    for number, words in section.lines:
        if len(data) >= size:
            break
        last = number
        try:
            data += bytes.fromhex(" ".join(words or "?"))
        except ValueError:
            stray = stray or number
    if len(data) != size:
        fault = f"line {stray} is garbled" if stray else f"line {last} ends after {len(data):,} bytes"
        raise InputError(f"{fault}, where {size:,} bytes were due")
    if zlib.adler32(data) != checksum:
        raise InputError(f"lines {section.line} to {last} are garbled, by their checksum")
    return data
