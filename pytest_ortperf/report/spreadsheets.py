"""CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from ..judge.agreement import least
from ..metrics import METRICS, QUANTITIES
from ..results import AuditRow, Operator, Result, Tensor
from .text import findings, plain

_RATIOS = [(metric, part) for metric in QUANTITIES for part in ("ratio", "low", "high")]


def results_csv(results: Sequence[Result]) -> str:
    def row(result: Result) -> list[Any]:
        checks = {check.metric: check for check in reversed(result.checks)}
        return [
            *(getattr(result, name) for name in head),
            *(getattr(checks.get(metric), part, None) for metric, part in _RATIOS),
            result.scaling.exponent if result.scaling else None,
            " ".join(line.strip() for line in findings(result)),
            "; ".join(result.unchecked),
            result.size_mb,
            *((least(result.agreement, figure) or [None])[0] for figure in ("cosine", "top1")),
            *(
                (best.ratio, " ".join(best.remedies))
                if (best := result.tuning and result.tuning.best)
                else (None, None)
            ),
        ]

    head = ["id", "name", "verdict", "reference", "provider", "runtime", *(m for m in METRICS if m != "size_mb")]
    # New columns go last, since a spreadsheet may know the others by their place.
    tail = ["exponent", "message", "unchecked", "size_mb", "cosine", "top1", "tuned_ratio", "remedies"]
    return as_csv([*head, *("_".join(pair) for pair in _RATIOS), *tail], map(row, results))


def operators_csv(operators: Sequence[Operator]) -> str:
    head = ["node", "type", "provider", "calls", "time_ms", "share"]
    return as_csv(head, ([getattr(operator, name) for name in head] for operator in operators))


def tensors_csv(tensors: Sequence[Tensor]) -> str:
    rows = ([t.name, t.kind, t.producer, str(t.shape), t.type, t.bytes, round(t.share * 100, 3)] for t in tensors)
    return as_csv(["name", "kind", "producer", "shape", "type", "bytes", "percent"], rows)


def audit_csv(rows: Sequence[AuditRow]) -> str:
    """A stage that could not be isolated has one row, with no figures and the reason."""
    listed = (
        [row.stage, row.topology, *figures, row.exponent, row.note]
        for row in rows
        for figures in (row.median_ms.items() if row.median_ms else [("", "")])
    )
    return as_csv(["stage", "topology", "nodes", "median_ms", "exponent", "note"], listed)


def as_csv(head: list[str], rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([head, *([_cell(value) for value in row] for row in rows)])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it
