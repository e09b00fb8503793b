"""A table of a TOML file whose every error names the key."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tfemu.errors import InputError
from tfemu.parsers.names import match


class Section:
    def __init__(self, values: dict[str, Any], path: str, keys: Collection[str] | None = None) -> None:
        """If `keys` is given, no others are allowed, and their case and separators are free."""
        self._path = path
        self._values: dict[str, Any] = {}
        for typed, value in values.items():
            with self.blame(typed):
                key = typed if keys is None else match(typed, keys, "key")
            if key in self._values:
                raise self.mistake(typed, f"{key} is set twice")
            self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def limited_to(self, keys: Collection[str]) -> "Section":
        return Section(self._values, self._path, keys)

    def mistake(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._path}{key}: {problem}")

    @contextmanager
    def blame(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.mistake(key, str(error)) from None

    def section(self, key: str) -> "Section":
        """Return a nested table; one that is absent is empty."""
        values = self._typed(key, dict, "a table") if key in self else {}
        return Section(values, f"{self._path}{key}.")

    def text(self, key: str) -> str:
        value: str = self._typed(key, str, "text in quotes")
        if not value.strip():
            raise self.mistake(key, "the text is empty")
        return value.strip()

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, bool, "true or false"))

    def count(self, key: str) -> int:
        return self.counts(key, "a whole number from 0", [self[key]])[0]

    def counts(self, key: str, expected: str = "whole numbers from 0", values: Any = None) -> list[int]:
        values = self.items(key) if values is None else values
        if not all(type(value) is int and value >= 0 for value in values):
            raise self.mistake(key, f"expected {expected}, not {self[key]!r}")
        return list(values)

    def choice(self, key: str, names: Collection[str]) -> str:
        text = self.text(key)
        with self.blame(key):
            return match(text, names, "value")

    def choices(self, key: str, names: Collection[str]) -> list[str]:
        values = self.items(key)
        with self.blame(key):
            return [match(str(value), names, "value") for value in values]

    def items(self, key: str) -> list[Any]:
        """Return a list; a lone value stands for a list of one."""
        value = self[key]
        return value if isinstance(value, list) else [value]

    def _typed(self, key: str, kind: type, expected: str) -> Any:
        if not isinstance(self[key], kind):
            raise self.mistake(key, f"expected {expected}, not {self[key]!r}")
        return self[key]
