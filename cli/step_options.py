"""The arguments with which `run` and `compare` go on for several steps."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from tfemu.cli import options
from tfemu.errors import InputError

DEFAULT_TOKENS = 16

Prompt = Annotated[
    str | None,
    typer.Option(
        "--prompt", metavar="TEXT", help="Text for a language model to go on from, with its tokenizer."
    ),
]
Tokens = Annotated[
    str | None,
    typer.Option("--tokens", metavar="N,N", help="Token numbers for a language model to go on from."),
]
Tokenizer = Annotated[
    Path | None,
    typer.Option(
        "--tokenizer",
        metavar="FILE",
        help="A tokenizer.json or SentencePiece model, in place of the bundle's.",
    ),
]
Steps = Annotated[
    int | None,
    typer.Option(
        "--steps",
        min=1,
        metavar="N",
        help=f"Run N times, keeping state and feeding outputs back. "
        f"A language model decodes {DEFAULT_TOKENS} tokens by default.",
    ),
]
Feed = Annotated[
    list[str] | None,
    typer.Option(
        "--feed",
        metavar="OUTPUT=INPUT",
        help="Give an output to an input in the next step. By default, names decide. May be repeated.",
    ),
]


def start_of_text(
    prompt: str | None, tokens: str | None, tokenizer: Path | None, others: Mapping[str, object]
) -> str | list[int] | None:
    """Return what a language model starts from, if anything. `others` are flags that cannot go with it."""
    if prompt is None and tokens is None:
        if tokenizer:
            raise InputError("--tokenizer needs --prompt or --tokens")
        return None
    if prompt is not None and tokens is not None:
        raise InputError("give --prompt or --tokens, not both")
    if stray := [flag for flag, value in others.items() if value]:
        raise InputError(f"--{stray[0]} cannot go with --{'prompt' if tokens is None else 'tokens'}")
    try:
        return (
            prompt
            if tokens is None
            else [int(part) for part in options.comma_separated(tokens.strip("[]() "))]
        )
    except ValueError:
        raise InputError(f"--tokens takes whole numbers with commas between them, not {tokens!r}") from None
