"""Where a pipeline's time or memory went, in a few lines."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

from ..errors import OrtPerfError
from ..judge.attribution import apportion
from ..results import Check, OperatorChange, Result
from ..settings import Settings
from ..units import listed, number, rounded
from ..worker.messages import Cost

_WORTH_NAMING = 0.1  # of the largest change

NO_OPENVINO_LAYERS = "this OpenVINO build gives no per-layer counters, so each partition is one row"
TIMES_ON_A_DEVICE = "on a device, a node's time may be only that of queueing its work"
PEAK_IS_ESTIMATED = (
    "tensors at the peak are estimated from the optimised graph and the shapes of a real run; kernels' scratch "
    "memory, packed copies of weights and activations inside subgraphs are not in the list"
)
NO_PEAK = "no tensors at the peak: the optimised graph cannot be read back"


def out_of_time(seconds: float) -> str:
    return f"the search for a cause was stopped after {seconds:.0f} s. With profile=True it has no time limit"


def other_inputs(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Each input has its type and shape."""
    names = [name for name in {**after, **before} if before.get(name) != after.get(name)]
    texts = [f"{name} {before.get(name, 'none')} to {after.get(name, 'none')}" for name in names]
    return [f"the two models take other inputs, so each ran on its own: {listed(texts, 3)}"] if texts else []


def not_profiled(error: Exception) -> str:
    why = str(error) if isinstance(error, OrtPerfError) else f"{type(error).__name__}: {error}"
    return f"could not be profiled: {why}"


def cost_table(title: str, before: Sequence[Cost] | None, after: Sequence[Cost], unit: str, most: int) -> list[str]:
    """What grew most, as profiled. Without `before`, the largest of today's costs."""
    old = {cost.name: cost.amount for cost in before or ()}
    grown = sorted(after, key=lambda cost: old.get(cost.name, 0) - cost.amount)[:most]
    rows: list[list[str]] = []
    for cost in grown:
        then = old.get(cost.name, 0)
        if cost.amount - then <= (grown[0].amount - old.get(grown[0].name, 0)) * _WORTH_NAMING / (
            1 if most < 10 else 10
        ):
            break
        figures = [f"{number(rounded(amount, unit))} {unit}" for amount in (then, cost.amount, cost.amount - then)]
        rows.append([cost.name, *(figures[1:2] if before is None else [*figures[:2], f"+{figures[2]}"]), cost.where])
    head = [title, "profiled", ""] if before is None else [title, "old profile", "new profile", "", ""]
    align = ["left", *["right"] * (len(head) - 2), "left"]
    return tabulate(rows, head, tablefmt="plain", disable_numparse=True, colalign=align).splitlines() if rows else []


def shared_out(before: Sequence[Cost], after: Sequence[Cost], measured: Check, most: int) -> list[OperatorChange]:
    """The costs that account for a measured change."""
    old, new = ({cost.name: cost for cost in side} for side in (before, after))
    sides = {name: (old.get(name, Cost(name, 0)), new.get(name, Cost(name, 0))) for name in new | old}
    rows = [OperatorChange(name, 0, 0, max(a.amount, 0), max(b.amount, 0)) for name, (a, b) in sides.items()]
    return apportion(rows, [name for name, (a, b) in sides.items() if a.count != b.count], measured, most)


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
