"""The built-in targets, and the syntax that names one: `name[@version][:option=value]...`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfemu.delegate.arithmetic import REFERENCE
from tfemu.delegate.targets import (
    armnn,
    coreml,
    edgetpu,
    ethos_u,
    gpu,
    gpu_classic,
    intel_npu,
    micro,
    qualcomm,
    tflite_runtime,
    xnnpack,
)
from tfemu.delegate.targets.arm_cpu import ARM_CPU
from tfemu.delegate.targets.family import Family, OptionParser, count
from tfemu.delegate.targets.target import Target
from tfemu.errors import InputError
from tfemu.parsers.names import match

_PACKAGES = (
    armnn,
    xnnpack,
    gpu,
    gpu_classic,
    coreml,
    intel_npu,
    qualcomm,
    edgetpu,
    ethos_u,
    micro,
    tflite_runtime,
)

FAMILIES: dict[str, Family] = {family.name: family for package in _PACKAGES for family in package.FAMILIES}
ARITHMETICS = {REFERENCE.name: REFERENCE, ARM_CPU.name: ARM_CPU} | {
    each.name: each for family in FAMILIES.values() for each in family.arithmetics
}

_CPUS = {"arm": ARM_CPU, "host": None}
_COMMON_OPTIONS: dict[str, OptionParser] = {
    "max-delegated-partitions": count,
    "min-nodes-per-partition": count,
    "cpu": lambda text: match(text, _CPUS, "CPU"),
}
_LISTED_VALUES = "|".join(value for family in FAMILIES.values() for value in family.listed_values)


def split_targets(text: str) -> list[str]:
    """Split a list of targets at its commas, except those within an option's list of values."""
    parts = re.split(rf",(?!\s*(?:{_LISTED_VALUES})\s*(?:[,:+]|$))", text, flags=re.IGNORECASE)
    return [part.strip() for part in parts if part.strip()]


def builtin_target(spec: str) -> Target:
    if len(split_targets(spec)) > 1:
        raise InputError(f"give one target, not {spec!r}; only a report takes several")
    head, *settings = [part.strip() for part in spec.split(":")]
    typed_name, has_version, version = head.partition("@")
    name, size = _name_and_size(typed_name)
    family = FAMILIES[name]

    arguments: dict[str, Any] = {}
    if has_version:
        arguments["version"] = _version(name, version.strip())
        name += f"@{version.strip()}"
    for setting in settings:
        key, text, value = _setting(name, setting, {**family.options, **_COMMON_OPTIONS})
        if key.replace("-", "_") in arguments:
            raise InputError(f"target {spec!r} sets {key} twice")
        arguments[key.replace("-", "_")] = value
        name += f":{key}={text}"

    common = {key: arguments.pop(key) for key in list(arguments) if key.replace("_", "-") in _COMMON_OPTIONS}
    if "cpu" in common:
        common["cpu_arithmetic"] = _CPUS[common.pop("cpu")]
    options = arguments | ({"size": size} if size else {})
    return replace(family.build(**options), name=name, family=family.name, options=options, **common)


def _name_and_size(typed: str) -> tuple[str, str | None]:
    stem, _, size = typed.rpartition("-")
    if any(size in family.sizes for family in FAMILIES.values()):
        name = match(stem, FAMILIES, "target")
        if size in FAMILIES[name].sizes:
            return name, size
    return match(typed, FAMILIES, "target"), None


def _version(name: str, version: str) -> str:
    family = FAMILIES[name]
    if not family.versions:
        raise InputError(f"{name} has one version, {family.build().version}; leave out '@{version}'")
    if version not in family.versions:
        raise InputError(f"{name} has no version {version!r}; choose from {', '.join(family.versions)}")
    return version


def _setting(target: str, setting: str, parsers: Mapping[str, OptionParser]) -> tuple[str, str, Any]:
    """Return the key of a `key=value`, the value's text and the value."""
    typed_key, has_value, text = setting.partition("=")
    key = match(typed_key, parsers, f"{target} option")
    if not has_value:
        raise InputError(f"{target} option {key} needs a value: write {key}=VALUE")
    try:
        return key, text.strip(), parsers[key](text.strip())
    except InputError as error:
        raise InputError(f"{target} option {key}: {error}") from None
