"""The small routines on whose status the driver jumps."""

from dataclasses import dataclass

from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.task import Task
from tfemu.runtime.jit.vector import INT64
from tfemu.runtime.views import View


@dataclass(frozen=True)
class Count:
    """Adds one to its first argument. The status is 1 while that is below the second."""

    def emit(self, code: Code) -> None:
        counter, end = (code.argument(position, INT64) for position in range(2))
        counter.store(following := counter.load() + 1)
        code.fail_if(following < end.load())


def plan_count(counter: View, end: int) -> Task:
    return Task(Count(), [counter, View.of(end, INT64)], 1, 1)
