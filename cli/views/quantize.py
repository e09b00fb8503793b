"""A search for a quantisation recipe on the terminal."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tfemu.analysis.quantizing.quantizing import Progress
from tfemu.analysis.quantizing.result import Quantised
from tfemu.analysis.quantizing.trials import Trial
from tfemu.analysis.text import counted
from tfemu.cli import terminal

_SHOWN_INDICES = 8


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Give a line for each stage and trial, which a log keeps too, and a bar for the ranking."""
    with ExitStack() as bars:
        advance = []

        def say(text: str) -> None:
            bars.close()
            terminal.console(stderr=True).print(terminal.styled(text, "dim"), soft_wrap=True)

        def on_probe(done: int, total: int) -> None:
            if not done:
                advance.append(bars.enter_context(terminal.progress_by_share("Probing")))
            advance[-1](done, total)

        yield Progress(say, on_probe, lambda number, trial: say(f"Trial {number}: {_outcome(trial)}"))


def _outcome(trial: Trial) -> str:
    widened = f"{counted(len(trial.choice), 'layer')} widened"
    if trial.accuracy is None:
        return f"{widened}, failed: {trial.failure}"
    drop = "" if trial.accuracy.drop is None else f", drop {trial.accuracy.drop:.4g}"
    figures = f"{trial.cost.size:,} bytes, cosine {trial.accuracy.cosine:.5f}{drop}"
    verdict = "met" if trial.is_enough else "met without a margin" if trial.is_met else "missed"
    verdict = "nothing left quantised" if trial.is_float else verdict
    return f"{widened}, {figures}, {verdict}"


def print_result(result: Quantised) -> None:
    terminal.say("Samples", "bold")
    counts = f"{len(result.calibrating):,} to calibrate and rank, and {len(result.judging):,} others to judge"
    terminal.table([note] for note in (counts, *result.preprocessing, *result.notes))
    if result.ruins:
        terminal.heading(f"What hurts the plain {result.scheme} model")
    for ruin in result.ruins:
        first = ruin.layers[0]
        where = f"{counted(len(ruin.layers), 'layer')}, worst at operator {first.index} ({first.op})"
        terminal.say(f"  {ruin.kind} in {where}: {ruin.cause}.")
        terminal.say(f"    {ruin.cure}", "green")
    if result.kept:
        terminal.heading("Kept in more bits")
        rows = ((op, precision, len(at), _some(at)) for op, precision, at in result.kept_by_kind)
        terminal.table(rows, ["operator", "precision", "count", "#"], right=[2])
    terminal.heading(f"Measured on {' and '.join(result.best.engines)}")
    _print_figures(result)
    terminal.heading("Interface")
    sides = result.interface.items()
    terminal.table((side[:-1], name, kind) for side, ports in sides for name, kind in ports.items())
    terminal.say()
    for warning in result.warnings:
        terminal.say(warning, "yellow")
    terminal.say(result.verdict, "green" if result.passed else "bold red")


def _print_figures(result: Quantised) -> None:
    def column(trial: Trial) -> dict[str, str]:
        accuracy, cost = trial.accuracy, trial.cost
        cells = {"bytes": f"{cost.size:,}"}
        if accuracy:
            cells |= {"lowest cosine": f"{accuracy.cosine:.5f}", "mean cosine": f"{accuracy.mean_cosine:.5f}"}
            cells |= {result.metric: f"{accuracy.metric:.4g}"} if result.metric else {}
        cells |= {f"MACs in {kind}": f"{share:.1%}" for kind, share in result.mac_shares(trial).items()}
        if result.target:
            cells |= {"partitions": f"{cost.partitions:,}", "MACs on the CPU": f"{cost.cpu_macs:,}"}
            cells |= {"warnings of wrong results": f"{cost.hazards:,}"} if cost.hazards else {}
        return cells

    exact = {"bytes": f"{result.float_size:,}"}
    exact |= {result.metric: f"{result.float_metric:.4g}"} if result.metric else {}
    plain, chosen = column(result.trials[0]), column(result.best)
    rows = ([name, *(each.get(name, "") for each in (exact, plain, chosen))] for name in chosen | plain)
    terminal.table(rows, ["", "float", "plain", "chosen"], right=[1, 2, 3])
    if failure := result.trials[0].failure:
        terminal.say(f"  The plain model fails: {failure}", "yellow")


def _some(indices: list[int]) -> str:
    return ", ".join(map(str, indices[:_SHOWN_INDICES])) + ", ..." * (len(indices) > _SHOWN_INDICES)
