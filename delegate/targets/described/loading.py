"""A user's own accelerator, described in a TOML file. docs/adding-a-target.md gives the format."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfemu.delegate.targets.catalog import ARITHMETICS, builtin_target
from tfemu.delegate.targets.described.rules import read_rules
from tfemu.delegate.targets.described.section import Section
from tfemu.delegate.targets.dynamic import static_outputs
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.rule import Rule
from tfemu.delegate.targets.target import PRECISIONS, ROUNDINGS, Target, TargetBackend
from tfemu.errors import InputError
from tfemu.parsers.enums import BuiltinOperator
from tfemu.parsers.names import match

SCHEMA = 1

_SETTINGS: dict[str, Callable[[Section, str], Any]] = {
    "name": Section.text,
    "description": Section.text,
    "version": Section.text,
    "fallback": Section.flag,
    "max_delegated_partitions": Section.count,
    "min_nodes_per_partition": Section.count,
    "arithmetic": lambda section, key: ARITHMETICS[section.choice(key, tuple(ARITHMETICS))],
    "rounding": lambda section, key: section.choice(key, ROUNDINGS),
    "precision": lambda section, key: section.choice(key, PRECISIONS),
}
_KEYS = (*_SETTINGS, "schema", "extends", "dynamic_tensors", "add", "remove", "all", "operators", "custom")


def load_target(path: Path) -> Target:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _build(Section(document, "", _KEYS), path)
    except OSError as error:
        raise InputError(f"cannot read the target file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a TOML file must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _build(top: Section, path: Path) -> Target:
    if "schema" in top and top.count("schema") != SCHEMA:
        raise top.mistake("schema", f"this tfemu reads schema {SCHEMA}, not {top.count('schema')}")
    base = _base(top, path)
    settings = {key: read(top, key) for key, read in _SETTINGS.items() if key in top}
    if "dynamic_tensors" in top:
        settings |= _dynamic_tensors(base, top.flag("dynamic_tensors"))

    backends = tuple(_edit(backend, top) for backend in base.backends)
    _check_removals(top, base)
    if not any(backend.operators for backend in backends):
        raise InputError("the target has no operators: give `extends`, `add` or an [operators.NAME] table")
    return replace(base, backends=backends, **settings)


def _base(top: Section, path: Path) -> Target:
    """Return the target to start from, already labelled as this file's."""
    if "extends" not in top:
        return Target(
            path.stem,
            "A target from a file",
            "unversioned",
            f"described in {path.name}",
            (TargetBackend({}),),
        )
    spec = top.text("extends")
    with top.blame("extends"):
        base = builtin_target(spec)
    return replace(
        base,
        name=path.stem,
        family=None,
        evidence=Evidence.DESCRIBED,
        description=f"A target from a file, based on {base.name}",
        verification=f"described in {path.name}, on top of {base.name}",
    )


def _dynamic_tensors(base: Target, allowed: bool) -> dict[str, tuple[Rule, ...]]:
    def others(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        return tuple(rule for rule in rules if rule.name != static_outputs.name)

    added = () if allowed else (static_outputs.causing("TFLite offers the delegate nothing"),)
    return {"subgraph_rules": others(base.subgraph_rules) + added, "model_rules": others(base.model_rules)}


def _edit(backend: TargetBackend, top: Section) -> TargetBackend:
    operators = dict(backend.operators)
    for name in _listed(top, "add", backend):
        operators.setdefault(name, ())
    for name, section in _operator_sections(top):
        rules, replaces = read_rules(section, name)
        operators[name] = rules if replaces else (*operators.get(name, ()), *rules)
    for name in _listed(top, "remove", backend):
        operators.pop(name, None)

    common, replaces = read_rules(top.section("all"), None)
    return replace(
        backend,
        operators=operators,
        common=common if replaces else (*backend.common, *common),
        arithmetic=None if "arithmetic" in top else backend.arithmetic,
        evidence=None,
    )


def _listed(top: Section, key: str, backend: TargetBackend) -> list[str]:
    return top.choices(key, [*BuiltinOperator.__members__, *backend.operators]) if key in top else []


def _operator_sections(top: Section) -> Iterator[tuple[str, Section]]:
    builtins = top.section("operators")
    described = set()
    for key in builtins:
        with builtins.blame(key):
            name = match(key, BuiltinOperator.__members__, "operator")
        if name in described:
            raise builtins.mistake(key, f"{name} is described twice")
        described.add(name)
        yield name, builtins.section(key)
    # A custom operator's name cannot be checked, which is why it has a table of its own.
    custom = top.section("custom")
    yield from ((key, custom.section(key)) for key in custom)


def _check_removals(top: Section, base: Target) -> None:
    given = {*_listed(top, "add", base.backends[0]), *(name for name, _ in _operator_sections(top))}
    for name in _listed(top, "remove", base.backends[0]):
        if name in given:
            raise top.mistake("remove", f"{name} is both removed and described")
