"""Numbers as firmware prints them on a serial port: after a timestamp, and often as hex with no `0x`."""

import re
from collections.abc import Sequence

import numpy as np

from tfemu.errors import InputError
from tfemu.parsers.model import Array, Tensor

_TIME = r"(?:\d{4}-\d\d-\d\d[T ])?\d{1,2}:\d\d:\d\d(?:[.,:]\d+)*Z?"
_PREFIX = re.compile(
    r"^\s*(?:"
    rf"\[\s*{_TIME}\s*\]:?(?:\s*<\w+>\s*[\w.]+:)?"  # Terminal programs, and Zephyr's log.
    rf"|{_TIME}(?=\s|$)(?:\s*(?:->|>|\|))?"  # Arduino's monitor, and PlatformIO's.
    r"|\[\s*\d+\.\d{3,6}\](?=\s*[^\s,\]])"  # Seconds since the start.
    r"|[IWEDV] \(\d+\) [\w.-]+:"  # ESP-IDF's log.
    r")"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SEPARATORS = re.compile(r"[\s,;|\[\]{}\"]+")
_HEX = re.compile(r"(?:0x)?[\da-f]+", re.IGNORECASE)
_DECIMAL = re.compile(
    r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?[fu]?|nan|inf|infinity)|INT64_MIN", re.IGNORECASE
)
_LONGEST_WORD = 16


def without_prefixes(text: str) -> str:
    """Remove each line's timestamp and colours. Line numbers stay."""
    return "\n".join(_PREFIX.sub("", _COLOUR.sub("", line), count=1) for line in text.splitlines())


def words_of(line: str) -> list[str] | None:
    """Return a line's numbers, or None if it has anything else. An unbroken run of hex is split in bytes."""
    words = []
    for word in filter(None, _SEPARATORS.split(line)):
        if len(word) > _LONGEST_WORD + 2 and not len(word) % 2 and _HEX.fullmatch(word) and _is_hex(word):
            words += re.findall("..", word.lower().removeprefix("0x"))
        elif _HEX.fullmatch(word) or _DECIMAL.fullmatch(word):
            words.append(word)
        else:
            return None
    return words


def _is_hex(word: str) -> bool:
    return not word.isdecimal() or word.startswith("0") or len(word) > len(str(2**64))


def are_hex(words: Sequence[str]) -> bool:
    """Without `0x`, only a letter tells. 1e5 and 1f are decimal too, unless all words are bytes."""
    if not words or not all(map(_HEX.fullmatch, words)):
        return False
    if all(word.lower().startswith("0x") for word in words):
        return True
    if any(word.lower().startswith("0x") for word in words):
        return False
    are_bytes = all(len(word) == 2 for word in words)
    return any(not word.isdecimal() and (are_bytes or not _DECIMAL.fullmatch(word)) for word in words)


def count_of(words: Sequence[str], tensor: Tensor, is_hex: bool) -> float:
    """Return how many of the tensor's values the words make."""
    return len(words) / tensor.dtype.itemsize if is_hex and _are_its_bytes(words, tensor) else len(words)


def _are_its_bytes(words: Sequence[str], tensor: Tensor) -> bool:
    """Two digits each may be the bytes of wider values, or small values. The count tells which."""
    widths = {len(word.lower().removeprefix("0x")) for word in words}
    return tensor.dtype.itemsize > 1 and widths == {2} and len(words) != tensor.size


def from_hex(words: Sequence[str], tensor: Tensor) -> Array:
    """Take the words as the tensor's bits: 0xff is -1 in int8, and so is the ffffffff that `%x` prints."""
    dtype, codes = tensor.dtype, [int(word, 16) for word in words]
    if dtype.hasobject:
        raise InputError("hex digits cannot become strings")
    if _are_its_bytes(words, tensor):
        if len(codes) % dtype.itemsize:
            raise InputError(f"{len(codes):,} bytes are no whole number of {tensor.type_name} values")
        return np.frombuffer(bytes(codes), dtype.newbyteorder("<")).astype(dtype)
    limit = 1 << 8 * dtype.itemsize
    for word, code in zip(words, codes, strict=True):
        is_extended = dtype.kind == "i" and any(0 < (1 << bits) - code <= limit // 2 for bits in (32, 64))
        if code >= limit and not is_extended:
            raise InputError(f"{word!r} has more bits than {tensor.type_name}")
    if dtype.kind == "f" and any(
        len(word.lower().removeprefix("0x")) == 2 * dtype.itemsize for word in words
    ):
        return np.array(codes, f"u{dtype.itemsize}").view(dtype)
    if dtype.kind in "iu":
        return np.array([code % limit for code in codes], f"u{dtype.itemsize}").view(dtype)
    return np.array(codes)


def from_decimal(words: Sequence[str]) -> Array:
    """Return integers if every word is written as one."""
    numbers: list[float] = []
    for word in map(str.lower, words):
        if word.startswith("0x") and _HEX.fullmatch(word):
            numbers.append(int(word, 16))
        elif not _DECIMAL.fullmatch(word):
            raise InputError(f"{word!r} is not a decimal number")
        elif re.fullmatch(r"[-+]?\d{1,20}u?", word):
            numbers.append(int(word.removesuffix("u")))
        else:
            numbers.append(
                -(2**63) if word == "int64_min" else float(word if "inf" in word else word.rstrip("fu"))
            )
    return np.array(numbers)


def hex_input(text: str, tensor: Tensor) -> tuple[Array, list[str]] | None:
    """Return the values of a text that is hex throughout, but for lines of words around the numbers."""
    code = re.sub(r"(?m)^.*=\s*(?=\{)|/\*.*?\*/|(//|#).*", "", text)
    lines = [
        (number, words_of(line)) for number, line in enumerate(code.splitlines(), 1) if line.strip(" \t,;{}")
    ]
    numbered = [number for number, words in lines if words]
    words = [word for _, found in lines for word in found or ()]
    may_be_prose = "".join(words).isalpha() and len(set(map(len, words))) > 1
    if may_be_prose or not are_hex(words):
        return None
    if garbled := next((n for n, found in lines if found is None and numbered[0] < n < numbered[-1]), None):
        raise InputError(f"line {garbled} is garbled: it is not hex, as the lines around it are")
    values = from_hex(words, tensor)
    others = [number for number, found in lines if found is None]
    if others and values.size % max(tensor.size, 1):
        raise InputError(
            f"it has {values.size:,} of {tensor.size:,} values, and line {others[-1]} is not hex"
        )
    return values, [f"hex digits taken as the bits of {tensor.type_name}"] + [
        f"line {n} skipped" for n in others[:3]
    ]
