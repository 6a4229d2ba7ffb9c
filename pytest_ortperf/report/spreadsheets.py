"""CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from ..judge.agreement import least
from ..judge.score import SCORE
from ..metrics import METRICS, QUANTITIES
from ..results import AuditRow, Operator, Result, Tensor
from .text import findings, plain

_ENDS = ("ratio", "low", "high")
# A spreadsheet may know these columns by their place, so any others go after them.
_FIRST_COLUMNS = """
    id name verdict reference provider runtime load_ms compile_ms first_run_ms min_ms mean_ms p50_ms p90_ms p95_ms
    p99_ms max_ms runs cpu_ms ram_mb vram_mb leak_mb cpu_nodes first_token_ms tokens_per_s token_kb calls_per_s
    cpu_percent infer_ratio infer_low infer_high startup_ratio startup_low startup_high ram_ratio ram_low ram_high
    vram_ratio vram_low vram_high first_token_ratio first_token_low first_token_high decode_ratio decode_low
    decode_high throughput_ratio throughput_low throughput_high cpu_ratio cpu_low cpu_high exponent message unchecked
    size_mb cosine top1 tuned_ratio remedies
"""


def results_csv(results: Sequence[Result]) -> str:
    every_column = _cells(Result(id="", name=""))
    head = list(dict.fromkeys([*_FIRST_COLUMNS.split(), *every_column]))
    rows = [_cells(result) for result in results]
    return as_csv(head, ([row[name] for name in head] for row in rows))


def _cells(result: Result) -> dict[str, Any]:
    names = ["id", "name", "verdict", "reference", "provider", "runtime", *METRICS]
    cells = {name: getattr(result, name) for name in names}
    checks = {check.metric: check for check in reversed(result.checks)}  # The first of each metric is its worst.
    for quantity in QUANTITIES:
        cells |= {f"{quantity}_{end}": getattr(checks.get(quantity), end, None) for end in _ENDS}
    for figure in ("cosine", "top1"):
        worst = least(result.agreement, figure)
        cells[figure] = worst[0] if worst else None
    best = result.tuning.best if result.tuning else None
    return cells | {
        "exponent": result.scaling.exponent if result.scaling else None,
        "message": " ".join(line.strip() for line in findings(result)),
        "unchecked": "; ".join(result.unchecked),
        "tuned_ratio": best.ratio if best else None,
        "remedies": " ".join(best.remedies) if best else None,
        "score_before": checks[SCORE].against if SCORE in checks else None,
        "tuned_score": best.score if best else None,
    }


def operators_csv(operators: Sequence[Operator]) -> str:
    head = ["node", "type", "provider", "calls", "time_ms", "share"]
    return as_csv(head, ([getattr(operator, name) for name in head] for operator in operators))


def tensors_csv(tensors: Sequence[Tensor]) -> str:
    rows = ([t.name, t.kind, t.producer, str(t.shape), t.type, t.bytes, round(t.share * 100, 3)] for t in tensors)
    return as_csv(["name", "kind", "producer", "shape", "type", "bytes", "percent"], rows)


def audit_csv(rows: Sequence[AuditRow]) -> str:
    """A stage that could not be isolated has one row, with no figures and the reason."""
    listed: list[list[Any]] = []
    for row in rows:
        timings: Sequence[tuple[Any, Any]] = list(row.median_ms.items()) or [(None, None)]
        listed += [[row.stage, row.topology, nodes, ms, row.exponent, row.note] for nodes, ms in timings]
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
