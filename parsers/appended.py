"""The zip of labels and vocabularies that TFLite's metadata tools append to a model."""

import io
import zipfile
from collections.abc import Mapping

from tfemu.limits import Limit
from tfemu.parsers.containers.archive import ViewFile, blaming, read_entry
from tfemu.parsers.model import Model


def appended_files(model: Model) -> dict[str, bytes]:
    """Return the appended files by name. The names come from the model: never use them as paths."""
    if model.source is None:
        return {}
    file = ViewFile(model.source)
    with blaming("the zip appended to the model"):
        if not zipfile.is_zipfile(file):
            return {}
        with zipfile.ZipFile(file) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            total = sum(max(entry.file_size, entry.compress_size) for entry in entries)
            Limit.ZIP_BYTES.check(total, "the model")
            return {entry.filename: read_entry(archive, entry, entry.file_size) for entry in entries}


def append_files(content: bytes, files: Mapping[str, bytes]) -> bytes:
    """Return a model's file with a zip at its end. TFLite's libraries read only files stored whole."""
    if not files:
        return content
    file = io.BytesIO(content)
    file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()
