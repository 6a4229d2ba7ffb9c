"""Finding the first release of the runtime that made a model worse."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from ..errors import OrtPerfError
from ..host.workspace import Workspace, workspace
from ..judge.attribution import exceeds_its_tolerance
from ..measure.job import Job
from ..measure.measurement import Measurement, measure
from ..measure.workers import start_workers
from ..notes import Note, Text
from ..request import Request
from ..results import Result
from ..subjects import Given
from ..subjects.protocol import Comparison
from .comparison import against_another_job
from .gate import judged


@dataclass
class Bisection:
    """Bisection among `releases`, of which the first is good and the last is bad."""

    releases: list[str]
    skipped: dict[str, str] = field(default_factory=dict)  # why, by release

    def run(self, is_bad: Callable[[str], bool]) -> tuple[str, str]:
        """The last good release and the first bad one. Any between them was skipped."""
        left = list(self.releases)
        while len(left) > 2:
            middle = len(left) // 2
            try:
                left = left[: middle + 1] if is_bad(left[middle]) else left[middle:]
            except OrtPerfError as error:
                self.skipped[left.pop(middle)] = str(error).splitlines()[0]
        return left[0], left[-1]


def version_key(version: str) -> tuple[int, ...]:
    parts = version.split(".")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        raise OrtPerfError(f"{version!r} is not a release. Give all three numbers, as in 1.20.1.")
    return tuple(map(int, parts))


def find_the_release(
    given: Given, good: str, bad: str, request: Request, say: Callable[[Note], None]
) -> tuple[Result, Text]:
    """The comparison across the step that was found, and its release. That is empty if `bad` is not worse."""
    if version_key(good) >= version_key(bad):
        raise OrtPerfError(f"--good {good} must be older than --bad {bad}.")
    with workspace(request.progress) as space:
        subject = given.open(request, space)
        releases = _Releases(subject.job(), request, space)
        say(Note("comparing_releases", good=good, bad=bad))
        whole, _, _ = releases.compare(good, bad)
        regression = next((check for check in whole.checks if check.verdict == "regressed"), None)
        if regression is None:
            return whole, ""
        say(Note("bad_release", release=bad, check=regression))

        def is_bad(release: str) -> bool:
            say(Note("trying_release", release=release))
            try:
                result, _, _ = releases.compare(good, release)
            except OrtPerfError as error:
                say(Note("skipped_release", release=release, why=error))
                raise
            check = next(check for check in result.checks if check.metric == regression.metric)
            # Where the interval leaves it open, the estimate decides.
            is_worse = check.verdict != "pass" and exceeds_its_tolerance(check)
            say(Note("bad_release" if is_worse else "good_release", release=release, check=check))
            return is_worse

        search = Bisection([good, *_between(good, bad, releases.published()), bad])
        last_good, first_bad = search.run(is_bad)
        unknown = _between(last_good, first_bad, search.skipped)
        found = Note("release_or_skipped", release=first_bad, skipped=unknown) if unknown else first_bad
        explained, _ = subject.explained(*releases.compare(last_good, first_bad))
        return explained, found


def _between(older: str, newer: str, releases: Iterable[str]) -> list[str]:
    found = [release for release in releases if version_key(older) < version_key(release) < version_key(newer)]
    return sorted(found, key=version_key)


class _Releases:
    """Compares one job under two releases of the runtime, and no two of them twice."""

    def __init__(self, job: Job, request: Request, space: Workspace) -> None:
        self._job = job
        self._request = request
        self._space = space
        with start_workers([job], space) as (worker,):
            self._installed = worker.hello
        self.compare = cache(self._compare)

    def published(self) -> list[str]:
        return self._job.backend.releases(self._installed.package)

    def _compare(self, old: str, new: str) -> tuple[Result, Measurement, Comparison]:
        before = self._under(old)
        now = measure(self._under(new), self._space)
        comparison = against_another_job(before, now, self._space, f"under {old}")
        return judged(now.seen, [], comparison, self._request), now, comparison

    def _under(self, release: str) -> Job:
        backend = self._job.backend.backend_with(self._installed.package, release, self._installed)
        return replace(self._job, backend=backend)
