"""Fetching the answers of two workers, and holding them against each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..host.workspace import Workspace
from ..judge.agreement import is_repeatable, is_same
from ..judge.comparator import ByOutput, compare
from ..results import Agreement
from ..worker import messages as m
from .job import Job
from .workers import WorkerGroup, start_workers


@dataclass(frozen=True)
class Answers:
    """How the answers of two sides compare."""

    agreement: dict[str, Agreement] = field(default_factory=dict)  # by output. Empty if nothing was compared.
    random: bool = False  # Today's side does not agree with itself, so nothing was compared.


def answers_in(pair: WorkerGroup) -> Answers:
    """Compare two workers that have run. If they differ, today's is asked twice more, to see whether it is random."""
    today = pair[1]
    tolerances = today.job.settings.validate
    found = compare(_answers_of_both(pair), tolerances)
    if is_same(found):
        return Answers(found)
    first, second = (today.ask(m.Outputs(), "outputs") for _ in range(2))
    if is_repeatable(compare([(first, second)], tolerances)):
        return Answers(found)
    return Answers(random=True)


def answers_of(before: Job, after: Job, space: Workspace) -> Answers:
    """The same, for two jobs that are not loaded anyway."""
    with start_workers([job.for_comparing({}) for job in (before, after)], space) as pair:
        pair.start()
        return answers_in(pair)


def agrees_with_itself(job: Job, space: Workspace) -> bool:
    """Whether two fresh processes give the same answers. Code may draw something by chance once, as it starts."""
    found = answers_of(job, job, space)
    return not found.random and is_repeatable(found.agreement)


def _answers_of_both(pair: WorkerGroup) -> Iterator[tuple[ByOutput, ByOutput]]:
    for feed in range(pair[1].job.answer_count()):
        old, new = pair.ask(m.Outputs(feed), "outputs")
        yield old, new
