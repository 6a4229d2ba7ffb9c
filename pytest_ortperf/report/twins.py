"""Notes on a twin and its proof, and why a model has no twin."""

from collections.abc import Sequence

from ..units import listed

NO_ROOM_FOR_A_PROOF = "two copies of the model did not fit in memory"
OTHER_SHAPES = "its outputs have other shapes, so the work depends on the weights' values"


def unread_tree_inputs(why: str) -> str:
    return f"the inputs of its trees could not be read ({why})"


def old_twin_kept(fault: Exception) -> str:
    return f"the old twin was kept, since the graph is the same, though {fault}"


def margin_not_narrowed(fault: Exception) -> str:
    return f"its twin's margin was not narrowed: {fault}"


def wide_margin(margin: float) -> str:
    return (
        f"its twin's time is known only to {margin:.1%}, so a small change may be inconclusive. "
        "Each update narrows that"
    )


def not_proved(why: str) -> str:
    return f"it could not be proved faithful ({why}); the next update tries again"


def unfaithful(flaw: str) -> str:
    return f"the twin was not faithful: {flaw}"


def missed_fusion(unfused: str, fused: Sequence[str]) -> str:
    """A clause to add to a flaw. The arguments are types of operators."""
    return f", since the runtime does not fuse its {unfused} into {listed(fused, 2)}, as it does the model's"
