"""The cells and sentences that the terminal and the page share. None of it is escaped yet."""

from tfemu.analysis.fixing.result import Change, FixResult, Obstacle
from tfemu.analysis.report import wording
from tfemu.analysis.text import counted


def change_title(change: Change) -> str:
    if change.op is None:
        return "The whole model"
    return f"{change.op} ({wording.sites(change.sites)})" if change.sites else change.op


def obstacle_title(obstacle: Obstacle) -> str:
    return f"{obstacle.op} ({wording.sites(obstacle.sites)} of the fixed model)"


def no_changes(result: FixResult) -> str:
    return "None: no rewrite pays." if result.remaining else "None: the target objects to nothing."


def before_and_after(result: FixResult) -> list[list[str]]:
    reports = {"before": result.before, "after": result.after}
    return [[label, *wording.summary_row(report)[1:]] for label, report in reports.items()]


def checked(result: FixResult) -> str:
    proof, patches = result.proof, result.patches
    alone = f"{counted(patches.on_samples + patches.on_every_code, 'rewrite')} checked alone"
    alone += f", {patches.on_every_code:,} on every code" if patches.on_every_code else ""
    if proof.not_run:
        return f"The whole model was not run ({proof.not_run}); {alone}."
    outcome = (
        "identical" if not proof.largest_error else f"within {proof.largest_error:.2g} of their largest value"
    )
    runs = counted(proof.runs, "run") + (
        f" ({proof.own_inputs:,} on your inputs)" if proof.own_inputs else ""
    )
    through = f" through {proof.signatures} signatures" if proof.signatures > 1 else ""
    return f"The outputs are {outcome} in {runs}{through}; {alone}."
