"""The small routines on whose status the driver jumps."""

from dataclasses import dataclass

import numpy as np

from tfemu.delegate.layers.control import check_budget
from tfemu.errors import LimitError
from tfemu.limits import Limit
from tfemu.parsers.model import Array
from tfemu.runtime.jit.code import Code
from tfemu.runtime.jit.task import Complaint, Task
from tfemu.runtime.jit.vector import BOOL, INT64
from tfemu.runtime.views import View
from tfemu.runtime.weights import Packed

# Two of these still fit int64.
_UNLIMITED = 1 << 61


@dataclass(frozen=True)
class Count:
    """Adds one to its first argument. The status is 0 only when that makes it the second."""

    def emit(self, code: Code) -> None:
        counter, end = (code.argument(position, INT64) for position in range(2))
        counter.store(following := counter.load() + 1)
        code.fail_if(following.differs(end.load()))


def plan_count(counter: View, end: int) -> Task:
    return Task(Count(), [counter, View.of(end, INT64)], 1, 1)


@dataclass(frozen=True)
class Holds:
    """The status is 0 if its argument is true."""

    def emit(self, code: Code) -> None:
        code.fail_if(~code.argument(0, BOOL).load())


def plan_test(flag: View) -> Task:
    return Task(Holds(), [flag], 1, 1)


@dataclass(frozen=True)
class Spend:
    """Adds its second argument to the loops' budget, and fails if that passes the third."""

    def emit(self, code: Code) -> None:
        budget, cost, limits = (code.argument(position, INT64) for position in range(3))
        budget.store(spent := budget.load(2) + cost.load(2))
        code.fail_if((spent > limits.load(2)).any())


def plan_spend(budget: View, work: int) -> Task:
    arguments = budget, View.of([1, min(work, _UNLIMITED)], INT64), Packed(_limits, ())
    return Task(Spend(), arguments, 1, 1, complaint=Complaint(_overspent, (budget,)))


def _limits() -> Array:
    return np.array([min(limit.maximum, _UNLIMITED) for limit in (Limit.LOOP_ITERATIONS, Limit.WORK)], INT64)


def _overspent(budget: Array) -> LimitError:
    check_budget(budget)
    return LimitError("it passes a limit that held when the model was prepared; open the model again")
