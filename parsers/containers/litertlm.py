"""LiteRT-LM's bundle: a flatbuffer that lists sections, and then each section on a boundary of 16 KiB."""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfemu.errors import ModelError
from tfemu.limits import Limit
from tfemu.parsers.containers.member import Container, Content, Member

MAGIC = b"LITERTLM"

_PREFIX = struct.Struct("<8sIII4xQ")
"""The magic, three parts of a version, and where the header ends."""
_MAJOR_VERSION = 1
_BLOCK = 16 << 10
_MOST_ENTRIES = 1024
_STRING_VALUE = 9
# By the schema's section type: its name here, and what it holds.
_SECTIONS = {
    3: ("model", Content.MODEL),
    4: ("tokenizer", Content.SENTENCEPIECE),
    5: ("metadata", Content.OTHER),
    6: ("tokenizer", Content.HUGGING_FACE),
    7: ("weights", Content.WEIGHTS),
}


class _Section(NamedTuple):
    name: str
    content: Content
    begin: int
    end: int
    fields: tuple[int, int]
    """Where the header stores the begin and the end."""


def open_bundle(data: memoryview) -> Container:
    try:
        _, major, _, _, header_end = _PREFIX.unpack_from(data)
        if major != _MAJOR_VERSION:
            raise ModelError(f"this LiteRT-LM bundle has version {major}, and tfemu reads {_MAJOR_VERSION}")
        sections = list(_sections(data[:header_end]))
    except (struct.error, TypeError, IndexError, UnicodeDecodeError):
        raise ModelError("the header of this LiteRT-LM bundle is damaged or cut short") from None
    seen, members = Counter[str](), {}
    for section in sections:
        if not header_end <= section.begin <= section.end <= len(data):
            raise ModelError(
                f"the bundle is damaged or cut short: its section {section.name!r} lies outside it"
            )
        seen[section.name] += 1
        name = section.name + f"_{seen[section.name]}" * (seen[section.name] > 1)
        members[Member(name, section.content, section.end - section.begin, partial(_read, data, section))] = (
            section
        )
    return Container("LiteRT-LM bundle", list(members), partial(_repack, data, header_end, members))


def _sections(header: memoryview) -> Iterator[_Section]:
    root = _table(header, _PREFIX.size + struct.unpack_from("<I", header, _PREFIX.size)[0])
    for table in _children(_child(root, 1), 0):
        code = header[_field(table, 3)]
        kind, content = _SECTIONS.get(code, ("data", Content.OTHER))
        model_type = _text_items(table).get("model_type")
        name = f"{model_type}{'.weights' * (content is Content.WEIGHTS)}" if model_type else kind
        fields = _field(table, 1), _field(table, 2)
        begin, end = (struct.unpack_from("<Q", header, at)[0] for at in fields)
        yield _Section(name, content, begin, end, fields)


def _text_items(section: Any) -> dict[str, str]:
    texts = (item for item in _children(section, 0) if item.Bytes[_field(item, 1)] == _STRING_VALUE)
    return {_text(item): _text(_child(item, 2)) for item in texts}


def _table(data: memoryview, position: int) -> Any:
    from flatbuffers.table import Table  # A plain model is read without this package.

    return Table(data, position)


def _field(table: Any, slot: int) -> int:
    offset = table.Offset(4 + 2 * slot)
    if not offset:
        raise IndexError(slot)
    return int(table.Pos + offset)


def _child(table: Any, slot: int) -> Any:
    return _table(table.Bytes, table.Indirect(_field(table, slot)))


def _children(table: Any, slot: int) -> list[Any]:
    offset = table.Offset(4 + 2 * slot)
    count = table.VectorLen(offset) if offset else 0
    if count > _MOST_ENTRIES:
        raise IndexError(count)
    return [_table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * at)) for at in range(count)]


def _text(table: Any) -> str:
    return str(table.String(_field(table, 0)), "utf-8")


def _read(data: memoryview, section: _Section) -> memoryview:
    stored = data[section.begin : section.end]
    if section.content is not Content.HUGGING_FACE:
        return stored
    size = int.from_bytes(stored[:8], "little")
    Limit.ZIP_BYTES.check(size, "the tokenizer")
    try:
        return memoryview(zlib.decompressobj().decompress(stored[8:], max(size, 1)))
    except zlib.error as error:
        raise ModelError(f"the bundle's tokenizer is damaged: {error}") from None


def _repack(
    data: memoryview, header_end: int, sections: Mapping[Member, _Section], replaced: Mapping[Member, bytes]
) -> bytes:
    """Only offsets change, so the header keeps whatever a newer schema has put in it."""
    packed = bytearray(data[:header_end])
    in_order: Sequence[Member] = sorted(sections, key=lambda member: sections[member].begin)
    for member in in_order:
        section = sections[member]
        packed += bytes(-len(packed) % _BLOCK)
        struct.pack_into("<Q", packed, section.fields[0], len(packed))
        packed += replaced.get(member, data[section.begin : section.end])
        struct.pack_into("<Q", packed, section.fields[1], len(packed))
    return bytes(packed)
