"""A table of a TOML file whose every error names the key."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec

from tfemu.errors import InputError
from tfemu.parsers.names import match

Count = Annotated[int, msgspec.Meta(ge=0)]
Number = bool | int | float
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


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

    def typed(self, key: str, kind: Any, expected: str) -> Any:
        try:
            return msgspec.convert(self[key], kind)
        except msgspec.ValidationError:
            raise self.mistake(key, f"expected {expected}, not {self[key]!r}") from None

    def section(self, key: str) -> "Section":
        """Return a nested table; one that is absent is empty."""
        return Section(self.typed(key, dict, "a table") if key in self else {}, f"{self._path}{key}.")

    def text(self, key: str) -> str:
        return str(self.typed(key, _Text, "text in quotes")).strip()

    def flag(self, key: str) -> bool:
        return bool(self.typed(key, bool, "true or false"))

    def count(self, key: str, least: int = 0) -> int:
        return int(self.typed(key, Annotated[int, msgspec.Meta(ge=least)], f"a whole number from {least}"))

    def items(self, key: str, kind: Any, expected: str) -> list[Any]:
        """Return a list; a lone value stands for a list of one."""
        value = self.typed(key, kind | list[kind], expected)
        return value if isinstance(value, list) else [value]

    def choice(self, key: str, names: Collection[str]) -> str:
        text = self.text(key)
        with self.blame(key):
            return match(text, names, "value")

    def choices(self, key: str, names: Collection[str]) -> list[str]:
        texts = self.items(key, str, "names in quotes")
        with self.blame(key):
            return [match(text, names, "value") for text in texts]
