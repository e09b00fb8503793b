"""Between text and tokens, with the tokenizer that a bundle holds or that the user names."""

import importlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfemu.errors import InputError, MissingDependency
from tfemu.parsers.containers.member import Content
from tfemu.parsers.inputs.arrays import read_file
from tfemu.parsers.model import Model


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]
    decode: Callable[[Sequence[int]], str]
    stops: frozenset[int]
    """The tokens that are no text, such as the end of a turn."""


def tokenizer_content(model: Model, path: Path | None) -> bytes | None:
    if path is not None:
        return read_file(path)
    members = model.origin.beside(Content.HUGGING_FACE, Content.SENTENCEPIECE) if model.origin else []
    return bytes(members[0].read()) if members else None


def load_tokenizer(content: bytes) -> Tokenizer:
    """A `.task` bundle gives both formats one name, so the content decides."""
    is_json = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    library = _library("tokenizers" if is_json else "sentencepiece")
    try:
        return _hugging_face(library, content) if is_json else _sentencepiece(library, content)
    except Exception as error:  # The first library raises nothing more particular.
        raise InputError(
            f"the tokenizer is neither a tokenizer.json nor a SentencePiece model: {error}"
        ) from None


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise MissingDependency(f"text needs the {name} package: pip install 'tfemu[text]'") from None


def _hugging_face(library: Any, content: bytes) -> Tokenizer:
    described = json.loads(content)
    loaded = library.Tokenizer.from_str(json.dumps(described | {"padding": None, "truncation": None}))
    # From version 1 this is a step of its own. The converter's own environment holds an older one.
    loaded = loaded.compile() if hasattr(loaded, "compile") else loaded
    special = (token["content"] for token in described.get("added_tokens", ()) if token["special"])
    return Tokenizer(
        lambda text: list(loaded.encode(text).ids),
        lambda tokens: str(loaded.decode(list(tokens), skip_special_tokens=False)),
        frozenset(map(loaded.token_to_id, special)),
    )


def _sentencepiece(library: Any, content: bytes) -> Tokenizer:
    loaded = library.SentencePieceProcessor(model_proto=content)
    size = loaded.get_piece_size()
    return Tokenizer(
        lambda text: list(loaded.encode(text, add_bos=loaded.bos_id() >= 0)),
        # A model's vocabulary may be padded beyond its tokenizer's.
        lambda tokens: str(loaded.decode([token for token in tokens if token < size])),
        frozenset(filter(loaded.is_control, range(size))),
    )
