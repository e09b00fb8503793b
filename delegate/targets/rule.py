"""A rule gives the verdict, the message, the hint and its line in the documentation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tfemu.delegate.targets.node import ModelNode
from tfemu.parsers.names import listed

Measure: TypeAlias = Callable[[ModelNode], Iterable[Any]]


@dataclass(frozen=True)
class Allowed:
    """A set of values, in words and as a test."""

    text: str
    test: Callable[[Any], bool]
    excludes: bool = False
    """Whether the text names what is ruled out, which a message then need not repeat."""


@dataclass(frozen=True)
class Finding:
    """A rule that an operator breaks."""

    rule: str
    message: str
    actual: str
    allowed: str
    hint: str


@dataclass(frozen=True)
class Rule:
    """Every value that `measure` finds on an operator must be `allowed`."""

    name: str
    subject: str
    allowed: Allowed
    measure: Measure
    hint: str
    effect: str = ""
    """What goes wrong otherwise, where that is something other than a refusal."""

    @property
    def text(self) -> str:
        demand = f"{self.subject} must be {self.allowed.text}"
        return f"{demand}, or {self.effect}" if self.effect else demand

    def check(self, node: ModelNode) -> Finding | None:
        offending = [value for value in self.measure(node) if not self.allowed.test(value)]
        if not offending:
            return None
        actual = listed(list(dict.fromkeys(map(shown, offending))), "and")
        message = f"{self.subject} must be {self.allowed.text}, not {actual}"
        if self.allowed.excludes:
            message = f"{self.subject} must not be {actual}"
        if self.effect:
            message = f"{self.effect}: {message}"
        return Finding(self.name, message, actual, self.allowed.text, self.hint)

    def when(self, condition: str, applies: Callable[[ModelNode], object]) -> "Rule":
        """Return this rule for those operators only that meet a condition."""
        return replace(
            self,
            subject=f"{condition}, {self.subject}",
            measure=lambda node: self.measure(node) if applies(node) else (),
        )

    def on(self, names: str) -> "Rule":
        """Return this rule for the named operators only."""
        return self.when(f"for {listed(names.split(), 'and')}", lambda node: node.name in names.split())

    def causing(self, effect: str) -> "Rule":
        return replace(self, effect=effect)


def rule(name: str, subject: str, allowed: Allowed | str, hint: str) -> Callable[[Measure], Rule]:
    """Make a rule of a measuring function. If `allowed` is only words, all that it yields is wrong."""
    values = Allowed(allowed, lambda _: False) if isinstance(allowed, str) else allowed
    return lambda measure: Rule(name, subject, values, measure, hint)


def findings(rules: Iterable[Rule], node: ModelNode) -> tuple[Finding, ...]:
    return tuple(finding for each in rules if (finding := each.check(node)))


def one_of(*values: Any) -> Allowed:
    return Allowed(listed([shown(value) for value in values], "or"), lambda value: value in values)


def none_of(*values: Any) -> Allowed:
    return Allowed(f"other than {one_of(*values).text}", lambda value: value not in values, excludes=True)


def at_most(limit: float) -> Allowed:
    return Allowed(f"at most {shown(limit)}", lambda value: value <= limit)


def at_least(limit: float) -> Allowed:
    return Allowed(f"at least {shown(limit)}", lambda value: value >= limit)


def between(low: float, high: float) -> Allowed:
    return Allowed(f"from {shown(low)} to {shown(high)}", lambda value: low <= value <= high)


def shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(list(value) if isinstance(value, tuple) else value)
