"""Targets: the rules by which real delegates accept operators."""

import os
from pathlib import Path
from typing import TypeAlias

from tfemu.delegate.targets.catalog import FAMILIES, builtin_target
from tfemu.delegate.targets.rule import Finding
from tfemu.delegate.targets.target import Target
from tfemu.errors import InputError

__all__ = ["TARGET_NAMES", "Finding", "Target", "TargetLike", "find_target"]

TargetLike: TypeAlias = str | os.PathLike[str] | Target

TARGET_NAMES = tuple(FAMILIES)


def find_target(target: TargetLike) -> Target:
    """Return the target for `name[@version][:option=value]...` or for the path of a TOML file."""
    if isinstance(target, Target):
        return target
    if isinstance(target, os.PathLike) or (isinstance(target, str) and _names_a_file(target)):
        from tfemu.delegate.targets.described.loading import load_target

        return load_target(Path(target))
    if not isinstance(target, str):
        raise InputError(f"a target is a name or the path of a TOML file, not {target!r}")
    return builtin_target(target)


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".toml") or "/" in text or os.sep in text
