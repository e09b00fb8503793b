"""What a real tool did with a model, and where a prediction differs from that."""

from dataclasses import dataclass
from enum import Enum

from tfemu.delegate.placement import Placement

Site = tuple[int, int]
_MOST_NAMED = 8


@dataclass(frozen=True)
class Answer:
    """None stands for what the tool does not tell."""

    failure: str | None = None
    """Why the model did not load or run, in the tool's own words where it has any."""
    wrong: str | None = None
    """How its outputs differ from those of LiteRT's CPU kernels, if by more than rounding."""
    computed: bool = False
    """Whether its outputs were checked at all."""
    on_cpu: tuple[Site, ...] | None = None
    """The subgraph and the index of each operator that it left."""
    count_on_cpu: int | None = None
    """For a tool that gives a number only. It counts the main subgraph."""
    partitions: int | None = None


class Kind(Enum):
    FALSE_PASS = "false pass"
    FALSE_ALARM = "false alarm"
    MISPLACED = "misplaced"
    PARTITIONS = "partitions"


@dataclass(frozen=True)
class Disagreement:
    kind: Kind
    message: str
    operators: tuple[Site, ...] = ()


def disagreements(placement: Placement, answer: Answer) -> list[Disagreement]:
    """A warning predicts wrong values. It does not excuse a model that fails."""
    if answer.failure:
        return [Disagreement(Kind.FALSE_PASS, f"the real tool fails: {answer.failure}")] * placement.runs
    is_warned = any(operator.warnings for operator in placement.operators)
    if not placement.runs:
        return [] if answer.wrong else [Disagreement(Kind.FALSE_ALARM, "the real tool runs the model")]
    found = _misplaced(placement, answer)
    if answer.wrong and not is_warned:
        found.insert(0, Disagreement(Kind.FALSE_PASS, f"the real tool's result is wrong: {answer.wrong}"))
    if not found and answer.partitions not in (None, placement.delegated_partitions):
        message = f"the real tool makes {answer.partitions} partitions, not {placement.delegated_partitions}"
        found.append(Disagreement(Kind.PARTITIONS, message))
    return found


def _misplaced(placement: Placement, answer: Answer) -> list[Disagreement]:
    names = {(each.subgraph, each.index): each.name for each in placement.operators}
    ours = {(each.subgraph, each.index) for each in placement.operators if each.partition is None}
    if answer.on_cpu is None:
        count = sum(subgraph == 0 for subgraph, _ in ours)
        message = f"the real tool leaves {answer.count_on_cpu} operators on the CPU, not {count}"
        return [Disagreement(Kind.MISPLACED, message)] * (answer.count_on_cpu not in (None, count))

    def differing(verb: str, sites: set[Site]) -> list[Disagreement]:
        named = [f"{_number(site)} ({names[site]})" for site in sorted(sites)[:_MOST_NAMED]]
        more = f" and {len(sites) - len(named)} more" * (len(sites) > len(named))
        message = f"the real tool {verb} operator{'s' * (len(sites) > 1)} {', '.join(named)}{more}"
        return [Disagreement(Kind.MISPLACED, message, tuple(sorted(sites)))] * bool(sites)

    theirs = set(answer.on_cpu)
    return differing("refuses", theirs - ours) + differing("takes", ours - theirs)


def _number(site: Site) -> str:
    return f"{site[0]}:{site[1]}" if site[0] else str(site[1])
