"""A zip: MediaPipe's `.task`, an APK or AAR, or any other. Its entries are known by their first bytes."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial

from tfemu.errors import Error, ModelError
from tfemu.limits import Limit
from tfemu.parsers.containers import litertlm
from tfemu.parsers.containers.member import Container, Content, Member
from tfemu.parsers.flatbuffer import ALIGNMENT, IDENTIFIER

# MediaPipe puts up to four zeros in front, so that the first entry is aligned.
PATTERN = rb"\x00{0,4}PK\x03\x04"

# What zipfile raises on bad input. RuntimeError is for encrypted files and unknown features.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, struct.error)
_LOCAL_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra field."""
_PADDING_FIELD = 0xD935  # Android's zipalign uses this one.
_NESTED_ENDINGS = (".task", ".zip", ".apk", ".aar")


class ViewFile(io.RawIOBase):
    """A file over a view. BytesIO would copy all the weights."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError(f"offset {position} is before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        chunk = self._data[self._position :][: None if size < 0 else size]
        self._position += len(chunk)
        return bytes(chunk)


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _ZIP_FAULTS as error:
        raise ModelError(f"{subject} is damaged: {error}") from None


def read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, size: int) -> bytes:
    # zipfile stops inflating at the size asked for, but does not bound the other methods.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ModelError(
            f"the zipped file {entry.filename!r} uses compression method {entry.compress_type}; "
            "only stored and deflated files can be read"
        )
    with archive.open(entry) as file:
        return file.read(size)


def open_archive(data: memoryview) -> Container:
    with blaming("the zip"):
        archive = zipfile.ZipFile(ViewFile(data))
        entries = {
            Member(
                entry.filename,
                _content(archive, entry),
                entry.file_size,
                partial(_read, data, archive, entry),
            ): entry
            for entry in archive.infolist()
        }
    files = [member for member, entry in entries.items() if not entry.filename.endswith("/")]
    return Container("zip", files, partial(_repack, archive, entries))


def _content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Content:
    name, head = entry.filename.lower(), read_entry(archive, entry, 8)
    if head[4:] == IDENTIFIER:
        return Content.MODEL
    if head == litertlm.MAGIC or (name.endswith(_NESTED_ENDINGS) and head.lstrip(b"\0").startswith(b"PK")):
        return Content.CONTAINER
    if name.endswith(("tokenizer_model", "tokenizer.model")):
        return Content.SENTENCEPIECE
    return Content.HUGGING_FACE if name.endswith("tokenizer.json") else Content.OTHER


def _read(data: memoryview, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> memoryview:
    with blaming(f"the zipped file {entry.filename!r}"):
        if entry.compress_type != zipfile.ZIP_STORED:
            Limit.ZIP_BYTES.check(entry.file_size, f"the compressed file {entry.filename!r}")
            return memoryview(read_entry(archive, entry, entry.file_size))
        lengths = _LOCAL_HEADER.unpack_from(data, entry.header_offset)
        start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return data[start : start + entry.file_size]


def _repack(
    archive: zipfile.ZipFile, entries: Mapping[Member, zipfile.ZipInfo], replaced: Mapping[Member, bytes]
) -> bytes:
    """Runtimes map a stored model in place, so each is aligned as a file of its own would be."""
    file = io.BytesIO()
    with blaming("the zip"), zipfile.ZipFile(file, "w") as packed:
        packed.comment = archive.comment
        for member, original in entries.items():
            entry, content = copy(original), replaced[member] if member in replaced else member.read()
            if entry.compress_type == zipfile.ZIP_STORED:
                entry.extra, entry.file_size = b"", len(content)
                entry.CRC = entry.compress_size = 0
                padding = -(file.tell() + len(entry.FileHeader()) + 4) % ALIGNMENT
                entry.extra = struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
            packed.writestr(entry, content)
    return file.getvalue()
