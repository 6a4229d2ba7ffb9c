"""Holding the outputs of two workers against each other."""

from collections import defaultdict

from ..host.workspace import Workspace
from ..judge.agreement import named_like
from ..judge.tally import Tally
from ..results import Agreement
from ..worker import messages as m
from .job import Job
from .workers import WorkerGroup, start_workers


def agreement_in(pair: WorkerGroup) -> dict[str, Agreement]:
    tallies = defaultdict[str, Tally](Tally)
    for feed in range(pair[1].job.answer_count()):
        old, new = pair.ask(m.Outputs(feed), "outputs")
        for name, value in old.items():
            tallies[name].add(value, named_like(old, new).get(name))
    return {name: tally.agreement() for name, tally in tallies.items()}


def agreement_of(before: Job, after: Job, space: Workspace) -> dict[str, Agreement]:
    """For two jobs that are not loaded anyway."""
    with start_workers([job.for_comparing({}) for job in (before, after)], space) as pair:
        pair.start()
        return agreement_in(pair)
