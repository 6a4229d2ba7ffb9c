"""What can differ between the two sides of a comparison. Any of these may be a cause; report/causes.py words them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..worker.messages import Site


@dataclass(frozen=True)
class Difference:
    pass


@dataclass(frozen=True)
class Count:
    """How many nodes of one type each side has."""

    type: str
    before: int
    after: int

    @property
    def added(self) -> int:
        return self.after - self.before


@dataclass(frozen=True)
class Size:
    """A number of things. It also stands for a list or a text that is too long, or too private, to show."""

    count: int
    unit: str = ""  # in the singular


Value = str | Size | None  # None is an attribute that is not set.


@dataclass(frozen=True)
class NewValue:
    """One property of a node, such as an attribute, on both sides."""

    name: str
    before: Value
    after: Value


@dataclass(frozen=True)
class Edit:
    """Nodes of one type that were all changed in the same way."""

    values: Sequence[NewValue]
    nodes: Sequence[tuple[str, str]]  # the old and the new name of each
    changes_element_type: bool = False


@dataclass(frozen=True)
class NodesEdited(Difference):
    type: str
    edits: Sequence[Edit]


@dataclass(frozen=True)
class NodeCounts(Difference):
    counts: Sequence[Count]


@dataclass(frozen=True)
class MoreOutputs(Difference):
    names: Sequence[str]
    operators: frozenset[str]  # that run only for their sake


@dataclass(frozen=True)
class WeightsAsInputs(Difference):
    """Weights that are also inputs of the graph can be overridden, so the runtime cannot take them as constants."""

    count: int
    readers: frozenset[str]
    are_inputs_now: bool


@dataclass(frozen=True)
class WeightsInSubgraphs(Difference):
    moved_bytes: int  # It is negative if they moved out.
    readers: frozenset[str]


@dataclass(frozen=True)
class DenormalWeights(Difference):
    count: int


@dataclass(frozen=True)
class InputDeclared(Difference):
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class OtherOpset(Difference):
    before: int
    after: int


@dataclass(frozen=True)
class OtherFeed(Difference):
    input: str
    before: Sequence[str]  # the shapes that it was seen with
    after: Sequence[str]


@dataclass(frozen=True)
class OtherSetup(Difference):
    """The runtime, the providers or the session's options."""

    changes: Sequence[str]


@dataclass(frozen=True)
class OtherKernels(Difference):
    """The runtime made other nodes of the graph: it fused others, or added conversions."""

    counts: Sequence[Count]


@dataclass(frozen=True)
class OtherWork(Difference):
    """Nodes that were not changed get tensors of other shapes, or run more often."""

    type: str


@dataclass(frozen=True)
class InModel(Difference):
    """A difference in one of the models that the user's code runs."""

    model: str
    difference: Difference


@dataclass(frozen=True)
class OtherRunCount(Difference):
    """How often a call runs a model."""

    model: str
    before: float
    after: float


@dataclass(frozen=True)
class MoreSessions(Difference):
    """How many sessions of a model the code creates: in each call, or else during start-up."""

    model: str
    before: float
    after: float
    in_each_call: bool
    line: Site | None  # that creates them


@dataclass(frozen=True)
class MoreProcesses(Difference):
    name: str
    before: int
    after: int


@dataclass(frozen=True)
class ProcessGrew(Difference):
    """A child process costs more, and no profile sees into it."""

    name: str
    is_memory: bool


@dataclass(frozen=True)
class CodeChanged(Difference):
    file: str
    function: str  # It is "" at the top of a module.
    line: int
    text: str  # of that line
    was_removed: bool  # The line is then one of the old file.


def changed_values(
    before: Mapping[str, str], after: Mapping[str, str], missing: str = "none", of: str = ""
) -> list[str]:
    """A label such as "rate 20 to 30" for each name whose value differs. `of` follows each name."""
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [f"{name}{of} {before.get(name, missing)} to {after.get(name, missing)}" for name in names]
