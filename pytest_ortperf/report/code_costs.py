"""Where the time or the memory of a user's code went, in a few lines."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ..judge.attribution import Resource
from ..judge.code_growth import CostByRound, Row, RowChange
from ..results import OperatorChange
from ..units import listed
from . import operators
from .causes import shortened
from .columns import with_headers

_TITLES = {Resource.CALL: "where", Resource.STARTUP: "start-up", Resource.MEMORY: "memory"}
_WORTH_A_ROW = 0.02  # of the largest


def name_of(row: Row, resource: Resource) -> str:
    match row.kind:
        case "function":
            return f"{row.name} {row.part}"
        case "line":
            return f"{row.name}: {shortened(row.part)}"
        case "module":
            return f"importing {row.name}" if resource is Resource.STARTUP else f"the top level of {row.name}"
        case "import":
            return f"importing {row.name}"
        case "run":
            return row.name if resource is Resource.CALL else f"running {row.name}"
        case "create":
            return f"creating sessions of {row.name}"
        case "process":
            return f"process {row.name}" if row.name else "child processes"
        case "threads":
            return "other threads"
        case "gc":
            return "garbage collection"
        case "unseen":
            return "not seen in the profiles"
    return "outside the project's code"


def place_of(row: Row, cost: CostByRound) -> str:
    """The line that a row's cost mostly comes from."""
    line = cost.line
    if line is None or row.kind == "run":
        return ""
    if row.kind == "line":
        return f"line {line.number}"
    if row.kind in ("function", "module"):
        return f"line {line.number}: {shortened(cost.text)}"
    return f"{line.name}:{line.number}"


def change_table(resource: Resource, changes: Sequence[OperatorChange]) -> list[str]:
    shown: list[OperatorChange] = []
    remarks = []
    for change in changes:
        if isinstance(change, RowChange):
            shown.append(replace(change, type=name_of(change.row, resource)))
            shown += [replace(each, type=f"  {each.type}") for each in change.operators]
            remarks += [place_of(change.row, change.cost), *operators.node_counts(change.operators)]
        else:  # It sums up the rest.
            shown.append(change)
            remarks.append("")
    return operators.change_table(_TITLES[resource], shown, remarks, _unit(resource))


def as_profiled(resource: Resource, series: Mapping[Row, CostByRound], most: int, with_the_old: bool) -> list[str]:
    """The largest costs as the profiles found them, noise included."""
    headers = ["old profile", "new profile"] if with_the_old else ["profiled"]
    means = {
        row: [cost.mean_before, cost.mean_after] if with_the_old else [cost.mean_after] for row, cost in series.items()
    }
    sizes = {row: max(means[row]) for row in means}
    rows = []
    for row in sorted(sizes, key=lambda row: -sizes[row])[:most]:
        if sizes[row] > _WORTH_A_ROW * max(sizes.values()):
            figures = [operators.amount(mean, _unit(resource)) for mean in means[row]]
            rows.append([name_of(row, resource), *figures, place_of(row, series[row])])
    return with_headers(rows, [_TITLES[resource], *headers, ""], left=(0, len(headers) + 1))


def what_changed(files: Sequence[str], others: Sequence[str]) -> list[str]:
    parts = [listed(files), *others] if files else others
    return [f"changed: {'; '.join(parts)}"] if parts else []


def _unit(resource: Resource) -> str:
    return "MB" if resource is Resource.MEMORY else "ms"
