"""Arm's Ethos-U NPUs, as Vela compiles for them."""

from dataclasses import replace

from tfemu.delegate.targets.ethos_u.arithmetic import ETHOS_U
from tfemu.delegate.targets.ethos_u.rules import (
    REJECTED_FILES,
    U55_LATE_ERRORS,
    U55_OPERATORS,
    U55_REJECTED_FILES,
    U85_LATE_ERRORS,
    U85_OPERATORS,
)
from tfemu.delegate.targets.evidence import Evidence
from tfemu.delegate.targets.family import Family
from tfemu.delegate.targets.target import Target, TargetBackend
from tfemu.parsers.shapes import with_stored_shapes


def ethos_u55() -> Target:
    return Target(
        name="ethos-u55",
        description="Arm's Ethos-U55 NPU",
        version="Vela 5.2.0",
        verification="checked against the real compiler; its partitions are predicted by TFLite's algorithm",
        evidence=Evidence.CHECKED,
        backends=(TargetBackend(U55_OPERATORS),),
        model_rules=U55_REJECTED_FILES,
        prepare_rules=U55_LATE_ERRORS,
        arithmetic=ETHOS_U,
        sees=with_stored_shapes,
        compiled_operator="ethos-u",
    )


def ethos_u65() -> Target:
    return replace(ethos_u55(), name="ethos-u65", description="Arm's Ethos-U65 NPU")


def ethos_u85() -> Target:
    return replace(
        ethos_u55(),
        name="ethos-u85",
        description="Arm's Ethos-U85 NPU",
        backends=(TargetBackend(U85_OPERATORS),),
        model_rules=REJECTED_FILES,
        prepare_rules=U85_LATE_ERRORS,
    )


# Vela's names for its configurations add the number of MACs, which does not change what is accepted.
_MAC_COUNTS = ("32", "64", "128", "256", "512", "1024", "2048")

FAMILIES = (
    Family("ethos-u55", ethos_u55, sizes=_MAC_COUNTS, arithmetics=(ETHOS_U,)),
    Family("ethos-u65", ethos_u65, sizes=_MAC_COUNTS),
    Family("ethos-u85", ethos_u85, sizes=_MAC_COUNTS),
)
