"""The difference between two profiles."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ..results import Operator, OperatorChange

Totals = Mapping[str, tuple[int, float]]  # nodes and ms, by operator type

_PLAIN_FORMS = dict.fromkeys(("Gemm", "FusedGemm", "FusedMatMulActivation"), "MatMul")
_PLAIN_FORMS |= dict.fromkeys(("BiasGelu", "FastGelu"), "Gelu") | {"BiasSoftmax": "Softmax", "NhwcFusedConv": "Conv"}
_PLAIN_FORMS |= {f"Skip{kind}": kind for kind in ("LayerNormalization", "SimplifiedLayerNormalization")}
_PLAIN_FORMS |= dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), "MatMulInteger")


def totals(operators: Sequence[Operator]) -> dict[str, tuple[int, float]]:
    counts, times = Counter[str](), defaultdict[str, float](float)
    for operator in operators:
        counts[operator.type] += 1
        times[operator.type] += operator.time_ms
    return {kind: (counts[kind], times[kind]) for kind in sorted(times, key=lambda kind: -times[kind])}


def operator_changes(before: Totals, after: Totals) -> list[OperatorChange]:
    """By added time, largest first."""
    changes = []
    for kind in {**before, **after}:
        (nodes_before, ms_before), (nodes_after, ms_after) = before.get(kind, (0, 0.0)), after.get(kind, (0, 0.0))
        changes.append(OperatorChange(kind, nodes_before, nodes_after, ms_before, ms_after))
    return sorted(changes, key=lambda change: -change.added_ms)


def with_other_work(before: Sequence[Operator], after: Sequence[Operator]) -> set[str]:
    """The types whose nodes differ in number, shapes, calls or provider."""
    old, new = (Counter((o.type, o.shapes, o.calls, o.provider) for o in side) for side in (before, after))
    return {kind for kind, *_ in (old - new) + (new - old)}


def plain_form(kind: str) -> str:
    return _PLAIN_FORMS.get(kind, kind.removeprefix("Fused"))


def netted(changes: Sequence[OperatorChange]) -> list[OperatorChange]:
    """Where nodes moved between an operator's fused and plain forms, those are one change: MatMul+FusedMatMul."""
    families = defaultdict(list)
    for change in changes:
        families[plain_form(change.type)].append(change)
    found = []
    for family in families.values():
        if len({c.nodes_after > c.nodes_before for c in family if c.nodes_after != c.nodes_before}) < 2:
            found += family
            continue
        sums = [sum(getattr(c, name) for c in family) for name in OperatorChange.__struct_fields__[1:]]
        found.append(OperatorChange("+".join(sorted((c.type for c in family), key=len)), *sums))
    return found
