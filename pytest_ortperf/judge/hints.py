"""What a profile of single calls cannot show."""

from ..notes import Note
from ..results import Result
from ..samples import Clock
from ..settings import Settings


def deployment_hints(result: Result, settings: Settings) -> list[Note]:
    failed = {check.metric: check for check in result.checks if check.verdict in ("regressed", "over-limit")}
    method = failed["throughput"].note if "throughput" in failed else None
    if (settings.callers or 1) > 1 and method and method.facts.get("clock") in (Clock.WALL, Clock.UNQUEUED):
        return [Note("callers_wait")]
    if failed.keys() & {"cpu", "max_cpu_percent"} and settings.rate and result.min_ms and result.cpu_percent:
        percent_in_calls = result.min_ms * settings.rate / 10
        if result.cpu_percent > 3 * percent_in_calls:
            return [Note("cpu_between_calls", percent=percent_in_calls)]
    return []
