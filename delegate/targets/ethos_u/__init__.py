"""Arm's Ethos-U NPUs, as Vela compiles for them."""

from functools import partial
from pathlib import Path

from tfemu.delegate.targets.ethos_u import rules
from tfemu.delegate.targets.ethos_u.arithmetic import ETHOS_U
from tfemu.delegate.targets.ethos_u.compiler import STRATEGIES, Configuration, memory_mode_name
from tfemu.delegate.targets.ethos_u.folding import Npu
from tfemu.delegate.targets.ethos_u.memory import VelaMemory
from tfemu.delegate.targets.ethos_u.partitioner import vela_partitions
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family, OptionParser
from tfemu.delegate.targets.micro.arithmetic import MICRO
from tfemu.delegate.targets.target import Target
from tfemu.errors import InputError
from tfemu.parsers.names import match
from tfemu.parsers.shapes import with_stored_shapes

_USUAL_SIZES = {"ethos-u55": "128", "ethos-u65": "256", "ethos-u85": "256"}
# Vela's names for its configurations add the number of MACs, which does not change what is accepted.
_MAC_COUNTS = ("32", "64", "128", "256", "512", "1024", "2048")


def ethos_u(name: str, size: str | None = None, **choices: str) -> Target:
    is_u85 = name == "ethos-u85"
    npu = Npu(rules.U85_OPERATORS if is_u85 else rules.U55_OPERATORS)
    configuration = Configuration(f"{name}-{size or _USUAL_SIZES[name]}", **choices)
    return Target(
        name=name,
        description=f"Arm's {name.title()} NPU",
        version="Vela 5.2.0",
        verification="checked against the real compiler",
        evidence=Evidence.CHECKED,
        backends=(npu,),
        model_rules=rules.REJECTED_FILES if is_u85 else rules.U55_REJECTED_FILES,
        prepare_rules=rules.U85_LATE_ERRORS if is_u85 else rules.U55_LATE_ERRORS,
        held_back=npu.held_back,
        partitioner=vela_partitions,
        arithmetic=ETHOS_U,
        cpu_arithmetic=MICRO,
        memory=VelaMemory(configuration, is_chosen=size is not None),
        sees=with_stored_shapes,
        compiled_operator="ethos-u",
    )


def _file(text: str) -> str:
    if not Path(text).is_file():
        raise InputError(f"there is no file {text!r}")
    return str(Path(text).resolve())


_OPTIONS: dict[str, OptionParser] = {
    "memory-mode": memory_mode_name,
    "system-config": str,
    "optimise": lambda text: match(text, STRATEGIES, "strategy"),
    "config": _file,
}

FAMILIES = tuple(
    Family(name, partial(ethos_u, name), _OPTIONS, sizes=_MAC_COUNTS, arithmetics=(ETHOS_U,))
    for name in _USUAL_SIZES
)
