"""Running two jobs on the same inputs, to hold their outputs against each other."""

from collections import defaultdict

from ...host.workspace import Workspace
from ...judge.agreement import named_like
from ...judge.tally import Tally
from ...measure.session import hired
from ...results import Agreement
from ...worker import messages as m
from .job import ModelJob


def agreement_of(before: ModelJob, after: ModelJob, space: Workspace) -> dict[str, Agreement]:
    """Over all inputs of a list. State that is fed back, and a browser's page, give only the first."""
    space.progress("outputs")
    count = len(after.workload.feeds) if after.backend.own_processes and not after.workload.recurrence.feedback else 1
    tallies = defaultdict[str, Tally](Tally)
    with hired([job.only(range(count)).for_comparing({}) for job in (before, after)], space) as both:
        both.start()
        for feed in range(count):
            old, new = both.tell(m.Outputs(feed), "infer")
            for name, value in old.items():
                tallies[name].add(value, named_like(old, new).get(name))
    return {name: tally.agreement() for name, tally in tallies.items()}
