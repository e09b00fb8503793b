"""Compiled code on disk. Nothing here may fail a run: a damaged or unwritable cache only costs a compile."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from tfemu.delegate.counting import round_up
from tfemu.runtime.user_cache import cache_folder

MAXIMUM_BYTES = 64 << 20
_BLOCK_BYTES = 4096
"""Most files are small, so they count as the whole blocks that they take on a disk."""
_SUFFIX = ".code"
_DIGEST_BYTES = hashlib.sha256().digest_size


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_ours(status: os.stat_result) -> bool:
    """A file's contents get run, so one that another user could have written is not to be trusted."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


class CodeCache:
    """One file for each key: a checksum of the key and the code, then the code."""

    def __init__(self, folder: str = "jit") -> None:
        self.folder = cache_folder(folder)

    def load(self, key: str) -> bytes | None:
        path = self.folder / (key + _SUFFIX)
        try:
            with path.open("rb") as file:
                stored = file.read() if _is_ours(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        checksum, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if checksum != _checksum(key, code):
            return None
        with suppress(OSError):
            os.utime(path)
        return code

    def store(self, key: str, code: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # A file left by a failed write has the suffix too, so `trim` removes it in time.
            with tempfile.NamedTemporaryFile(suffix=_SUFFIX, dir=self.folder, delete=False) as file:
                file.write(_checksum(key, code) + code)
            Path(file.name).replace(self.folder / (key + _SUFFIX))

    def trim(self) -> None:
        """Keep the most recently used files that fit, and delete the rest."""
        room = MAXIMUM_BYTES
        for _, size, path in sorted(self._files(), reverse=True):
            room -= round_up(size, _BLOCK_BYTES)
            if room < 0:
                with suppress(OSError):
                    Path(path).unlink()

    def _files(self) -> list[tuple[float, int, str]]:
        """Return each file's time of last use, size and path. Other processes may be deleting them."""
        files = []
        with suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.name.endswith(_SUFFIX):
                        files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        return files
