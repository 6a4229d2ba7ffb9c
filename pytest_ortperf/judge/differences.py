"""What can differ between the two sides of a comparison. Any of these may be a cause; report/causes.py words them."""

from collections.abc import Iterable, Mapping, Sequence

from ..results import Record
from ..worker.messages import Site


class Difference(Record, frozen=True):
    pass


class Count(Record, frozen=True):
    """How many nodes of one type each side has."""

    type: str
    before: int
    after: int

    @property
    def added(self) -> int:
        return self.after - self.before


class Size(Record, frozen=True):
    """A number of things. It also stands for a list or a text that is too long, or too private, to show."""

    count: int
    unit: str = ""  # in the singular


Value = str | Size | None  # None is an attribute that is not set.


class NewValue(Record, frozen=True):
    """One property of a node, such as an attribute, on both sides."""

    name: str
    before: Value
    after: Value


class Edit(Record, frozen=True):
    """Nodes of one type that were all changed in the same way."""

    values: tuple[NewValue, ...]
    nodes: tuple[tuple[str, str], ...]  # the old and the new name of each
    changes_element_type: bool = False


class NodesEdited(Difference, frozen=True):
    type: str
    edits: Sequence[Edit]


class NodeCounts(Difference, frozen=True):
    counts: Sequence[Count]


class MoreOutputs(Difference, frozen=True):
    names: Sequence[str]
    operators: frozenset[str]  # that run only for their sake


class WeightsAsInputs(Difference, frozen=True):
    """Weights that are also inputs of the graph can be overridden, so the runtime cannot take them as constants."""

    count: int  # It is negative if they are inputs no longer.
    readers: frozenset[str]


class WeightsInSubgraphs(Difference, frozen=True):
    moved_bytes: int  # It is negative if they moved out.
    readers: frozenset[str]


class DenormalWeights(Difference, frozen=True):
    count: int


class OtherDeclaration(Difference, frozen=True):
    """The opset, or the type and shape of an input."""

    what: str
    before: str
    after: str


class OtherFeed(Difference, frozen=True):
    input: str
    before: Sequence[str]  # the shapes that it was seen with
    after: Sequence[str]


class OtherSetup(Difference, frozen=True):
    """The runtime, the providers or the session's options."""

    changes: Sequence[str]


class OtherKernels(Difference, frozen=True):
    """The runtime made other nodes of the graph: it fused others, or added conversions."""

    counts: Sequence[Count]


class OtherWork(Difference, frozen=True):
    """Nodes that were not changed get tensors of other shapes, or run more often."""

    type: str


class InModel(Difference, frozen=True):
    """A difference in one of the models that the user's code runs."""

    model: str
    difference: Difference


class OtherRunCount(Difference, frozen=True):
    """How often a call runs a model."""

    model: str
    before: float
    after: float


class MoreSessions(Difference, frozen=True):
    """How many sessions of a model the code creates: in each call, or else during start-up."""

    model: str
    before: float
    after: float
    in_each_call: bool
    line: Site | None  # that creates them


class MoreProcesses(Difference, frozen=True):
    name: str
    before: int
    after: int


class ProcessGrew(Difference, frozen=True):
    """A child process costs more, and no profile sees into it."""

    name: str
    is_memory: bool


class CodeChanged(Difference, frozen=True):
    file: str
    function: str  # It is "" at the top of a module.
    line: int
    text: str  # of that line
    was_removed: bool  # The line is then one of the old file.


def innermost(difference: Difference) -> Difference:
    return difference.difference if isinstance(difference, InModel) else difference


def that_differ(counts: Iterable[Count]) -> list[Count]:
    """The largest step comes first."""
    return sorted((count for count in counts if count.added), key=lambda count: -abs(count.added))


def changed_values(
    before: Mapping[str, str], after: Mapping[str, str], missing: str = "none", of: str = ""
) -> list[str]:
    """A label such as "rate 20 to 30" for each name whose value differs. `of` follows each name."""
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [f"{name}{of} {before.get(name, missing)} to {after.get(name, missing)}" for name in names]
