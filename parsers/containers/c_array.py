"""A model as firmware holds it: an array in a C or C++ file, from `xxd -i` or a tool like it."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tfemu.errors import ModelError
from tfemu.parsers.containers.member import Container, Content, Member
from tfemu.parsers.flatbuffer import ALIGNMENT, IDENTIFIER

ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT_OR_STRING = re.compile(
    rf"{_STRING}|//[^\n]*+|/\*.*?(?:\*/|\Z)|^[ \t]*+#[^\n]*+", re.DOTALL | re.MULTILINE
)
# Attributes and section macros may stand between the brackets and the values.
_ARRAY = re.compile(
    r"\b(?:(?P<name>\w++)\s*+\[(?P<size>[^\]\[]{0,200}+)\]|array\s*+<[^<>]{1,200}+>\s*+(?P<object>\w++))"
    rf'[^;=\[{{}}]{{0,200}}+=?\s*+(?:\{{\s*+\{{?(?P<numbers>[^{{}};"]*+)(?P<closed>\}})?|(?P<strings>(?:{_STRING}\s*+)++))'
)
_WORD_BITS = re.compile(r"u?int(16|32|64)_t[^;{}]*\Z")
_CAST_OR_SUFFIX = re.compile(r"\([\w ]*\)|(?<=[0-9a-fA-F])[uUlL]+\b")
_BYTES_PER_LINE = 12


class _Array(NamedTuple):
    name: str
    content: bytes
    span: tuple[int, int]
    """Of its values, with their braces or quotes."""
    size_span: tuple[int, int] | None
    word_bytes: int


def open_source_file(data: memoryview) -> Container | None:
    """Return the file's arrays that are models, or None if it has none."""
    text = str(data, "latin-1")
    # Blanks keep every position, so that a value's line can be named and the file can be written back.
    code = _COMMENT_OR_STRING.sub(lambda m: m[0] if m[0][0] == '"' else re.sub(r"[^\n]", " ", m[0]), text)
    arrays = {
        Member(a.name, Content.MODEL, len(a.content), memoryview(a.content).toreadonly): a
        for a in _models(code)
    }
    return Container("C file", list(arrays), partial(_repack, text, arrays)) if arrays else None


def _models(code: str) -> Iterator[_Array]:
    matches = list(_ARRAY.finditer(code))
    for found in matches:
        name, word = (
            found["name"] or found["object"],
            _WORD_BITS.search(code, max(found.start() - 100, 0), found.start()),
        )
        word_bytes = int(word[1]) // 8 if word else 1
        if found["strings"]:
            content, span = (
                _unescaped(found["strings"]),
                (found.start("strings"), found.start("strings") + len(found["strings"].rstrip())),
            )
        elif _starts_a_model(found["numbers"], word_bytes):
            if not found["closed"]:
                raise ModelError(f"the array {name} is cut short at line {_line(code, found.end())}")
            content = _numbers(code, *found.span("numbers"), word_bytes)
            span = found.start("numbers") - 1, found.end("closed")
        else:
            continue
        if content[4:8] == IDENTIFIER:
            sized = (found["size"] or "").strip().isdecimal()
            yield _Array(name, content, span, found.span("size") if sized else None, word_bytes)
    # `xxd -i < model.tflite` prints the values alone, for a file that is included between braces.
    if not matches and _starts_a_model(code, 1):
        yield _Array("model", _numbers(code, 0, len(code), 1), (0, 0), None, 1)


def _starts_a_model(numbers: str, word_bytes: int) -> bool:
    head = ",".join(numbers.split(",", 8)[:8])
    try:
        return _numbers(head, 0, len(head), word_bytes)[4:8] == IDENTIFIER
    except ModelError:
        return False


def _numbers(code: str, start: int, end: int, word_bytes: int) -> bytes:
    words = _CAST_OR_SUFFIX.sub("", code[start:end]).rstrip().removesuffix(",").split(",")
    limit, values = 1 << 8 * word_bytes, []
    for position, word in enumerate(words):
        try:
            value = int(word, 8 if re.fullmatch(r"\s*0\d+\s*", word) else 0)
        except ValueError:
            value = limit
        if not -limit // 2 <= value < limit:
            before = ",".join(words[:position]) + word[: len(word) - len(word.lstrip())]
            line = _line(code, start) + before.count("\n")
            raise ModelError(
                f"line {line} has {word.strip()[:40]!r}, which is no value of {8 * word_bytes} bits"
            )
        values.append(value % limit)
    return np.array(values, f"<u{word_bytes}").tobytes()


def _unescaped(strings: str) -> bytes:
    joined = "".join(piece[1:-1] for piece in re.findall(_STRING, strings)).replace("\\?", "?")
    try:
        return joined.encode("latin-1").decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        return b""


def _line(code: str, position: int) -> int:
    return code.count("\n", 0, position) + 1


def _values(content: bytes, word_bytes: int = 1) -> str:
    words = np.frombuffer(content + bytes(-len(content) % word_bytes), f"<u{word_bytes}").tolist()
    texts = [f"0x{word:0{2 * word_bytes}x}," for word in words]
    rows = (texts[at : at + _BYTES_PER_LINE] for at in range(0, len(texts), _BYTES_PER_LINE))
    return "".join(f"  {' '.join(row)}\n" for row in rows)


def _repack(text: str, arrays: Mapping[Member, _Array], replaced: Mapping[Member, bytes]) -> bytes:
    edits: list[tuple[tuple[int, int], str]] = []
    for member, content in replaced.items():
        array = arrays[member]
        if array.span == (0, 0):
            return _values(content).encode()
        edits.append((array.span, f"{{\n{_values(content, array.word_bytes)}}}"))
        # Whatever held the old length, outside the arrays and in a #define too, holds the new one.
        count, old = -(-len(content) // array.word_bytes), len(array.content)
        others = [each.span for each in arrays.values()] + ([array.size_span] if array.size_span else [])
        for found in re.finditer(rf"(?<![\w.]){old}(?![\d.xX])", text):
            if not any(start <= found.start() < end for start, end in others):
                edits.append((found.span(), str(len(content))))
        if array.size_span:
            edits.append((array.size_span, str(count)))
    for (start, end), new in sorted(dict(edits).items(), reverse=True):
        text = text[:start] + new + text[end:]
    return text.encode("latin-1")


def as_c_array(content: bytes, name: str, is_header: bool) -> str:
    """Return a file that C11 and C++ both compile. The name is made a valid identifier."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_") or "model"
    name = f"g_{name}" if not name.startswith("g_") else name
    # In C++ a constant is private to its file unless it was declared `extern` first.
    declared = f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n\n"
    storage = "static " if is_header else ""
    return (
        ("#pragma once\n\n" if is_header else "")
        + "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n"
        + ("" if is_header else declared)
        + f"alignas({ALIGNMENT}) {storage}const unsigned char {name}[] = {{\n{_values(content)}}};\n"
        + f"{storage}const unsigned int {name}_len = {len(content)};\n"
    )
