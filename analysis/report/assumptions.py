"""What a report was told to suppose, so that it is not taken for the device's own result."""

from tfemu.analysis.text import counted
from tfemu.delegate.placement import Placement
from tfemu.delegate.targets import Target
from tfemu.delegate.targets.catalog import builtin_target

_LIMITS = ("max_delegated_partitions", "min_nodes_per_partition")


def assumptions(placement: Placement, named: Target) -> list[str]:
    """`named` is the target before the arguments changed its limits. Its name may change them too."""
    usual = builtin_target(named.family) if named.family else named
    forced = sum(operator.forced for operator in placement.operators)
    found = [f"{counted(forced, 'operator')} forced to the CPU"] if forced else []
    for limit in _LIMITS:
        applied, default = getattr(placement.target, limit), getattr(usual, limit)
        if applied != default:
            found.append(f"{limit} set to {applied} (the target's own is {default or 'no limit'})")
    return found
