"""Dividing one call's effort among parts that run in turn."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from lipscope.network.domains import Domain
from lipscope.network.graph import Network
from lipscope.proof.problem import Problem, Question
from lipscope.proof.ranges import Ranges
from lipscope.proof.steps import Step
from lipscope.runtime.effort import Effort
from lipscope.search.ranges import find_ranges

Result = TypeVar("Result")


@contextmanager
def portion(effort: Effort, share: float) -> Iterator[Effort]:
    """A share of what is left. What the part does not spend stays with the whole."""
    if effort.time_limit is None:
        part = Effort(share * max(effort.left, 0))
    else:
        part = Effort(0, share * max(0.97 * effort.time_limit - effort.seconds, 0))
    yield part
    effort.spent += part.spent if effort.time_limit is None else part.seconds


def spending(effort: Effort, share: float) -> dict[str, Any]:
    """The keywords that give a public call a share of what is left, all of which counts as spent."""
    with portion(effort, share) as part:
        part.spent = part.budget
    return {"budget": part.budget, "time_limit": part.time_limit}


def ranges_on(net: Network, domain: Domain, effort: Effort, share: float) -> tuple[Ranges, list[Step]]:
    """Every layer's ranges, as tight as a share of the effort makes them, and the steps that prove them."""
    return _finished(find_ranges(Problem(net, Question(2, 2, domain)), share * max(effort.left, 0)), effort)


def _finished(steps: Generator[float, None, Result], effort: Effort) -> Result:
    while True:
        try:
            effort.spent += next(steps)
        except StopIteration as stop:
            return stop.value
