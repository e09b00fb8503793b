"""What `compare` does with one model of a batch."""

from dataclasses import dataclass

from tfemu.analysis.batch.finding import Listed
from tfemu.analysis.batch.running import Outcome
from tfemu.analysis.comparison import wording
from tfemu.analysis.comparison.comparing import Comparer
from tfemu.analysis.comparison.output_limits import Limits
from tfemu.analysis.comparison.sides import Choices
from tfemu.parsers.inputs import Preprocessing, Sources
from tfemu.parsers.reader import read_model

COMPARE_COLUMNS = ("passed", "operators", "first suspect")


@dataclass(frozen=True)
class CompareOne:
    choices: Choices
    limits: Limits
    inputs: Sources
    preprocessing: Preprocessing
    seed: int

    def __call__(self, model: Listed) -> Outcome:
        comparer = Comparer(read_model(model.path), self.choices, self.limits)
        found = comparer.compare(comparer.samples(self.inputs, self.preprocessing, self.seed))
        suspect = found.first_suspect
        row = [
            "yes" if found.passed else "NO",
            wording.tally(found),
            f"{suspect.site} {suspect.op}" if suspect else "",
        ]
        failed = [] if found.passed else [found.summary, *wording.other_failures(found)]
        return Outcome(found.to_dict(), [row], failed)
