"""Where a pipeline's time or memory went, in a few lines."""

from collections.abc import Sequence

from tabulate import tabulate

from ..results import Result
from ..settings import Settings
from ..units import number, rounded
from ..worker.messages import Cost

_WORTH_NAMING = 0.1  # of the largest change


def growth(before: Sequence[Cost], after: Sequence[Cost]) -> list[tuple[float, Cost, Cost]]:
    """What each cost added, the most first."""
    old, new = ({cost.name: cost for cost in side} for side in (before, after))
    rows = [(old.get(name, Cost(name, 0)), new.get(name, Cost(name, 0))) for name in new | old]
    return sorted(((now.amount - then.amount, then, now) for then, now in rows), key=lambda row: -row[0])


def cost_table(title: str, before: Sequence[Cost] | None, after: Sequence[Cost], unit: str, most: int) -> list[str]:
    """Without `before`, the largest of today's costs."""
    rows, changes = [], growth(before or (), after)
    for added, then, now in changes[:most]:
        if added <= changes[0][0] * _WORTH_NAMING / (1 if most < 10 else 10):
            break
        figures = [f"{number(rounded(cost.amount, unit))} {unit}" for cost in (then, now)]
        if before is None:
            rows.append([now.name, figures[1], now.where])
            continue
        if now.count is not None:
            figures = [number(round(cost.count or 0, 2)) for cost in (then, now)]
        rows.append([now.name, *figures, f"+{number(rounded(added, unit))} {unit}", now.where])
    head = [title, "today", ""] if before is None else [title, "before", "after", "", ""]
    align = ["left", *["right"] * (len(head) - 2), "left"]
    return tabulate(rows, head, tablefmt="plain", disable_numparse=True, colalign=align).splitlines() if rows else []


def deployment_hints(result: Result, settings: Settings) -> list[str]:
    """What a profile of single calls cannot show."""
    failed = {check.metric: check for check in result.checks if check.verdict in ("regressed", "over-limit")}
    if "throughput" in failed and "wall time" in failed["throughput"].message and (settings.callers or 1) > 1:
        return ["a call takes no more CPU time, so the callers wait for one another: look for a lock, or for the GIL"]
    if failed.keys() & {"cpu", "max_cpu_percent"} and settings.rate and result.min_ms and result.cpu_percent:
        busy = result.min_ms * settings.rate / 10
        if result.cpu_percent > 3 * busy:
            return [
                f"its calls fill {busy:.2g}% of the time, so most of the CPU goes to what runs between them, such as "
                'a pool that spins. To stop that: "session.intra_op.allow_spinning": "0"'
            ]
    return []
