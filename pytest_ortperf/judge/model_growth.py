"""Where in a model its time, its memory or its start-up grew, as shares of the measured change."""

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..results import Check, PeakTensors
from ..units import MB
from .attribution import PhaseGrowth, added, mean
from .causes import Place
from .differences import Difference
from .graph_differences import Outline
from .profiles import NodeRun, scaled_to

# Loading holds several copies of each weight, so an estimate may fall this far short of what it explains.
_LEAST_ESTIMATE = 0.1
# Roughly what it takes to load and compile. Only the proportion of the two, and their order of size, matter.
_STARTUP_MS_PER_MB = 2
_STARTUP_MS_PER_NODE = 0.1

LOADING = "loading"  # This place is all that happens before the first run.


class Way(enum.Enum):
    """How the cost of an operator can grow."""

    MORE_NODES = enum.auto()
    OTHER_WORK = enum.auto()  # Its nodes have other shapes, or run more often.
    SAME_WORK = enum.auto()  # Its nodes take longer for the same shapes.


class OperatorPlace(NamedTuple):
    type: str
    way: Way


class Item(NamedTuple):
    """A node, or a tensor that it made."""

    type: str
    work: Hashable  # It is equal for items that should cost the same.
    cost: float


@dataclass
class ModelSide:
    """What is known of one side. Any of it may be missing."""

    outline: Outline | None = None
    nodes: Sequence[NodeRun] = ()  # in the order in which they ran
    peak: PeakTensors | None = None


@dataclass
class ModelChange:
    """The two sides of one model, and what differs between them."""

    differences: list[Difference] = field(default_factory=list)
    before: ModelSide = field(default_factory=ModelSide)
    after: ModelSide = field(default_factory=ModelSide)

    @property
    def has_profiles(self) -> bool:
        return bool(self.before.nodes and self.after.nodes)


def time_shares(before: ModelSide, after: ModelSide, measured: Check) -> dict[Place, float]:
    growth = split_growth(_times(before, measured.against), _times(after, measured.value))
    return {place: ms / added(measured) for place, ms in growth.items()}


def memory_shares(
    before: ModelSide, after: ModelSide, measured: Check, phases: Sequence[PhaseGrowth]
) -> dict[Place, float]:
    """Weights are known from the graphs, and activations from the tensors at the two peaks."""
    estimate = split_growth(_weights(before, 1 / MB), _weights(after, 1 / MB))
    if before.peak and after.peak:
        for place, mb in split_growth(_activations(before.peak), _activations(after.peak)).items():
            estimate[place] += mb
    shares = _as_shares(estimate, added(measured), added(measured))
    loading = [phase for phase in phases if phase.phase != "infer"]
    if loading:
        grown = max(phase.after for phase in loading) - max(phase.before for phase in loading)
        shares[LOADING] = grown / added(measured)
    return shares


def startup_shares(
    before: ModelSide, after: ModelSide, measured: Check, phases: Sequence[PhaseGrowth]
) -> dict[Place, float]:
    """Loading grows with the weights and the nodes. What slows the first run slows all, and is found in those."""
    loading = added(measured) - sum(phase.after - phase.before for phase in phases if phase.phase == "first_run")
    sides = [_weights(side, _STARTUP_MS_PER_MB / MB, _STARTUP_MS_PER_NODE) for side in (before, after)]
    shares = _as_shares(split_growth(*sides), loading, added(measured))
    shares[LOADING] = loading / added(measured)
    return shares


def split_growth(before: Iterable[Item], after: Iterable[Item]) -> dict[OperatorPlace, float]:
    """Split each operator's added cost by the way in which it grew. The parts add up to the whole."""
    old = _costs_by_work(before)
    new = _costs_by_work(after)
    growth: dict[OperatorPlace, float] = defaultdict(float)
    for type in {**old, **new}:
        old_rest: list[float] = []
        new_rest: list[float] = []
        for work in {**old[type], **new[type]}:
            old_costs = old[type][work]
            new_costs = new[type][work]
            shared = min(len(old_costs), len(new_costs))
            growth[OperatorPlace(type, Way.SAME_WORK)] += shared * (mean(new_costs) - mean(old_costs))
            old_rest += [mean(old_costs)] * (len(old_costs) - shared)
            new_rest += [mean(new_costs)] * (len(new_costs) - shared)
        reworked = min(len(old_rest), len(new_rest)) * (mean(new_rest) - mean(old_rest))
        growth[OperatorPlace(type, Way.OTHER_WORK)] = reworked
        growth[OperatorPlace(type, Way.MORE_NODES)] = sum(new_rest) - sum(old_rest) - reworked
    return growth


def _as_shares(estimate: dict[OperatorPlace, float], measured_part: float, measured: float) -> dict[Place, float]:
    """Share out a part of the measured change as the estimate does, unless that is too small to be the reason."""
    total = sum(estimate.values())
    if measured_part <= 0 or total < _LEAST_ESTIMATE * measured_part:
        return {}
    return {place: cost / total * measured_part / measured for place, cost in estimate.items()}


def _times(side: ModelSide, measured_ms: float | None) -> list[Item]:
    return [Item(node.type, node.work, node.time_ms) for node in scaled_to(measured_ms or 0, side.nodes)]


def _weights(side: ModelSide, cost_of_a_byte: float, cost_of_a_node: float = 0) -> list[Item]:
    nodes = side.outline.nodes if side.outline else ()
    return [Item(node.type, node.properties, node.weight_bytes * cost_of_a_byte + cost_of_a_node) for node in nodes]


def _activations(peak: PeakTensors) -> list[Item]:
    activations = [tensor for tensor in peak.tensors if tensor.kind != "weight"]
    return [Item(tensor.operator, (tensor.type, *tensor.shape), tensor.bytes / MB) for tensor in activations]


def _costs_by_work(items: Iterable[Item]) -> dict[str, dict[Hashable, list[float]]]:
    costs: dict[str, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    for item in items:
        costs[item.type][item.work].append(item.cost)
    return costs
