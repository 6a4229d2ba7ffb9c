"""The difference between two profiles of a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ..results import Operator, OperatorChange
from .attribution import summed
from .differences import Count, that_differ

Totals = Mapping[str, tuple[int, float]]  # nodes and ms, by operator type

# The operator that a fused or quantised kernel stands for.
_PLAIN_FORMS = {
    "Gemm": "MatMul",
    "FusedGemm": "MatMul",
    "FusedMatMulActivation": "MatMul",
    "BiasGelu": "Gelu",
    "FastGelu": "Gelu",
    "BiasSoftmax": "Softmax",
    "NhwcFusedConv": "Conv",
    "SkipLayerNormalization": "LayerNormalization",
    "SkipSimplifiedLayerNormalization": "SimplifiedLayerNormalization",
    "DynamicQuantizeMatMul": "MatMulInteger",
    "MatMulIntegerToFloat": "MatMulInteger",
}
# The runtime also builds these out of patterns, each of which has one of these operators at its heart.
_BUILT_FROM = {
    "Gelu": ("Erf", "Tanh"),
    "QuickGelu": ("Sigmoid",),
    "LayerNormalization": ("ReduceMean",),
    "SimplifiedLayerNormalization": ("ReduceMean", "RMSNormalization"),
    "Attention": ("Softmax",),
    "MatMulNBits": ("MatMul",),
    "QGemm": ("MatMul",),
}
_FUSED = re.compile(
    r"Fused|Attention|LayerNormalization|RMSNorm|Gelu|^Gemm|^QLinear|^QGemm|DynamicQuantize[ML][aS]|ToFloat|^Bias|NBits"
)
_CONVERSION = re.compile(r"Cast|Transpose|Memcpy\w*|Reorder\w+|(De)?[qQ]uantizeLinear|DynamicQuantizeLinear")


class NodeRun(Operator, frozen=True):
    """What a node of the optimised graph did in one call. Its share is worked out only for a result's profile."""

    inputs: tuple[str, ...] = ()  # the type and shape of each
    outputs: tuple[str, ...] = ()

    @property
    def work(self) -> tuple[str, object, object, float]:
        """It is equal for nodes that should cost the same."""
        return self.type, self.inputs, self.outputs, self.calls


@dataclass(frozen=True)
class NodeGrowth:
    """The nodes of one shape that account for most of an operator's added time."""

    node: Operator  # the one that grew most
    alike: int  # the others of that shape
    old_shapes: str | None  # if those were different
    added_ms: float


def totals(operators: Sequence[Operator]) -> dict[str, tuple[int, float]]:
    """The dearest type comes first."""
    counts = Counter[str]()
    times = defaultdict[str, float](float)
    for operator in operators:
        counts[operator.type] += 1
        times[operator.type] += operator.time_ms
    return {type: (counts[type], times[type]) for type in sorted(times, key=lambda type: -times[type])}


def operator_changes(before: Totals, after: Totals) -> list[OperatorChange]:
    """The type that added the most time comes first."""
    changes = []
    for type in {**before, **after}:
        nodes_before, ms_before = before.get(type, (0, 0.0))
        nodes_after, ms_after = after.get(type, (0, 0.0))
        changes.append(OperatorChange(type, nodes_before, nodes_after, ms_before, ms_after))
    return sorted(changes, key=lambda change: -change.added_ms)


def plain_form(type: str) -> str:
    return _PLAIN_FORMS.get(type, type.removeprefix("Fused").removeprefix("QLinear"))


def may_come_from(kernel: str, operators: Collection[str]) -> bool:
    """Whether the runtime may have made a node of the type `kernel` out of one of a graph's `operators`."""
    plain = plain_form(kernel)
    sources = {plain, *_BUILT_FROM.get(plain, ())}
    return any(plain_form(operator) in sources for operator in operators)


def is_fused(type: str) -> bool:
    return bool(_FUSED.search(type))


def is_conversion(type: str) -> bool:
    return bool(_CONVERSION.fullmatch(type))


def types_in(row: OperatorChange) -> list[str]:
    return row.type.split("+")


def netted(changes: Sequence[OperatorChange]) -> list[OperatorChange]:
    """Where nodes moved between an operator's fused and plain forms, join those in one row: MatMul+FusedMatMul."""
    families = defaultdict(list)
    for change in changes:
        families[plain_form(change.type)].append(change)
    rows = []
    for family in families.values():
        gained = any(change.nodes_after > change.nodes_before for change in family)
        lost = any(change.nodes_after < change.nodes_before for change in family)
        if gained and lost:
            types = sorted((change.type for change in family), key=len)
            rows.append(summed("+".join(types), family))
        else:
            rows += family
    return rows


def other_counts(changes: Sequence[OperatorChange]) -> list[Count]:
    """The types of which the runtime ran more or fewer nodes, the largest step first."""
    return that_differ(Count(change.type, change.nodes_before, change.nodes_after) for change in changes)


def lost_fusions(counts: Sequence[Count]) -> list[Count]:
    """Fewer fused nodes are lost fusions only if plain nodes took their place, and no larger fusion."""
    fused = [count for count in counts if is_fused(count.type)]
    has_more_nodes = sum(count.added for count in counts) > 0
    if has_more_nodes and all(count.added < 0 for count in fused):
        return fused
    return []


def moved_nodes(before: Sequence[Operator], after: Sequence[Operator]) -> Counter[tuple[str, str]]:
    """Count, by type and provider, the nodes that run where no node of their type ran before."""
    providers = defaultdict(set)
    for operator in before:
        providers[operator.type].add(operator.provider)
    all_providers = {operator.provider for operator in before}
    moved = [operator for operator in after if operator.provider not in providers.get(operator.type, all_providers)]
    return Counter((operator.type, operator.provider) for operator in moved)


def reshaped_types(before: Sequence[NodeRun], after: Sequence[NodeRun]) -> dict[str, set[str]]:
    """Find the types whose nodes get tensors of new shapes, by the type of the node that first made such a tensor.

    A larger Resize costs little itself, and makes each Conv after it dearer.
    """
    old_types = {node.type for node in before}
    old_inputs = {(node.type, shape) for node in before for shape in node.inputs}
    makers: dict[str, str] = {}  # by shape
    reshaped = defaultdict(set)
    for node in after:
        new_shapes = [shape for shape in node.inputs if node.type in old_types and (node.type, shape) not in old_inputs]
        maker = next((makers[shape] for shape in new_shapes if shape in makers), None)
        if maker:
            reshaped[maker].add(node.type)
        for shape in node.outputs:
            makers.setdefault(shape, maker or node.type)
    return reshaped


def node_growth(before: Sequence[NodeRun], after: Sequence[NodeRun], row: OperatorChange) -> NodeGrowth | None:
    """Nodes are matched by the shapes of their inputs, and else by name. Their times are scaled to the row's."""
    old = scaled_to(row.ms_before, [node for node in before if node.type in types_in(row)])
    new = scaled_to(row.ms_after, [node for node in after if node.type in types_in(row)])
    if not new or row.added_ms <= 0:
        return None
    added_ms = defaultdict[str, float](float)  # by today's shapes
    for node in new:
        added_ms[node.shapes] += node.time_ms
    shapes_today = {node.node: node.shapes for node in new}
    old_shapes = {}
    for node in old:
        if node.shapes in added_ms:
            added_ms[node.shapes] -= node.time_ms
        elif node.node in shapes_today:
            added_ms[shapes_today[node.node]] -= node.time_ms
            old_shapes[shapes_today[node.node]] = node.shapes

    shapes = max(added_ms, key=added_ms.__getitem__)
    group = [node for node in new if node.shapes == shapes]
    old_ms = {node.node: node.time_ms for node in old}
    dearest = max(group, key=lambda node: node.time_ms - old_ms.get(node.node, 0))
    return NodeGrowth(dearest, len(group) - 1, old_shapes.get(shapes), min(added_ms[shapes], row.added_ms))


def scaled_to(whole_ms: float, nodes: Sequence[NodeRun]) -> list[NodeRun]:
    """Each profile ran at a speed of its own. This brings one to a measured figure."""
    scale = whole_ms / (total_ms(nodes) or 1)
    return [replace(node, time_ms=node.time_ms * scale) for node in nodes]


def total_ms(operators: Sequence[Operator]) -> float:
    return sum(operator.time_ms for operator in operators)
