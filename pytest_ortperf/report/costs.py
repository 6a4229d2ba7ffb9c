"""Where a pipeline's time or memory went, in a few lines."""

from collections.abc import Sequence

from tabulate import tabulate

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
