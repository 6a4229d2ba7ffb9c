"""Finding the first release of the runtime that made a model worse."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..errors import OrtPerfError
from ..host.workspace import workspace
from ..measure.measurement import measure
from ..measure.workers import start_workers
from ..request import Request
from ..results import Result
from ..subjects import Opener
from .comparison import against_rival
from .gate import judged


@dataclass
class Search:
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
    if not all(part.isdecimal() for part in version.split(".")) or version.count(".") != 2:
        raise OrtPerfError(f"{version!r} is not a release. Give all three numbers, as in 1.20.1.")
    return tuple(map(int, version.split(".")))


def bisect(
    opener: Opener, good: str, bad: str, request: Request, say: Callable[[str], None]
) -> tuple[Result, str | None]:
    """The comparison across the step that was found, and a line that names its release; None if `bad` is not worse."""
    if version_key(good) >= version_key(bad):
        raise OrtPerfError(f"--good {good} must be older than --bad {bad}.")
    with workspace(request.progress) as space:
        subject = opener.open(request, space)
        job = subject.job()
        with start_workers([job], space) as (session,):
            hello = session.hello

        @functools.cache
        def compare(old: str, new: str) -> tuple[Result, Callable[[], Result]]:
            before, after = (
                replace(job, backend=job.backend.under_runtime(hello.package, v, hello)) for v in (old, new)
            )
            now = measure(after, space)
            comparison = against_rival(before, now, space, f"under {old}")
            result = judged(now.seen, [], comparison, request)
            return result, lambda: subject.explained(result, now, comparison)[0]

        def is_bad(release: str) -> bool:
            say(f"trying {release}")
            try:
                checks = [check for check in compare(good, release)[0].checks if check.metric == metric]
            except OrtPerfError as error:
                say(f"skipped {release}: {str(error).splitlines()[0]}")
                raise
            # Where the interval leaves it open, the estimate decides.
            worse = checks[0].verdict != "pass" and (checks[0].ratio or 0) > 1 + (checks[0].tolerance or 0)
            say(f"{release} is {'bad' if worse else 'good'}: it {checks[0].message}")
            return worse

        say(f"comparing {bad} with {good}")
        whole = compare(good, bad)[0]
        if not (failed := [check for check in whole.checks if check.verdict == "regressed"]):
            return whole, None
        metric = failed[0].metric  # time, if that got worse
        say(f"{bad} is bad: it {failed[0].message}")
        between = [
            v for v in job.backend.releases(hello.package) if version_key(good) < version_key(v) < version_key(bad)
        ]
        search = Search([good, *sorted(between, key=version_key), bad])
        last_good, first_bad = search.run(is_bad)
        unknown = [v for v in search.skipped if version_key(last_good) < version_key(v) < version_key(first_bad)]
        doubt = f" (or one that was skipped: {', '.join(sorted(unknown, key=version_key))})" if unknown else ""
        return compare(last_good, first_bad)[1](), first_bad + doubt
